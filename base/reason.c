#include "base/reason.h"

#include <assert.h>

static const char DENIED[] = "http_request_denied";
static const char PROHIBITED[] = "destination_ip_prohibited";
static const char MALFORMED[] = "http_request_error";

static const struct reason_info REASONS[REASON_COUNT] = {
    [REASON_NO_RULE] = {"no-rule", "no rule allows it", 403, DENIED},
    [REASON_DENY_RULE] = {"deny-rule", "a deny rule matches it", 403, DENIED},
    [REASON_NO_ROUTE] = {"no-route", "it may not go direct, and no cache_peer may take it", 403,
                         DENIED},
    [REASON_AMBIGUOUS_PATH] = {"ambiguous-path", "the origin could read the path as another one",
                               403, DENIED},
    [REASON_PRIVATE_ADDRESS] = {"private-address", "the address is not public", 403, PROHIBITED},
    [REASON_DENIED_ADDRESS] = {"denied-address", "the policy denies the address", 403, PROHIBITED},
    [REASON_OWN_LISTENER] = {"own-listener", "the address is one of postern's own listeners", 403,
                             PROHIBITED},
    [REASON_UNKNOWN_ADDRESS] = {"unknown-address", "no look-up in this sandbox gave that address",
                                403, PROHIBITED},
    [REASON_NAME_MISMATCH] = {"name-mismatch", "the connection was opened for another name", 403,
                              DENIED},
    [REASON_NOT_HTTP] = {"not-http", "the connection does not begin with TLS or HTTP/1", 403,
                         DENIED},
    [REASON_CLIENT_TLS] = {"client-tls", "the client broke off the TLS handshake with postern", 403,
                           DENIED},
    [REASON_NO_REQUEST] = {"no-request", "the client left without asking for anything", 400,
                           MALFORMED, true},
    [REASON_BAD_REQUEST] = {"bad-request", "the request is malformed", 400, MALFORMED},
    [REASON_MAX_FORWARDS] = {"max-forwards", "Max-Forwards is 0, so the request ends here", 200,
                             "proxy_internal_response", true},
    [REASON_LOOP] = {"loop", "the request keeps coming back to postern", 502,
                     "proxy_loop_detected"},
    [REASON_FENCE] = {"fence", "the fence rejects direct traffic", 403, DENIED},
    [REASON_UNIX_SOCKET] = {"unix-socket", "the Unix socket is outside the sandbox", 403, DENIED},
    [REASON_LIMIT] = {"limit", "a limit was reached", 429, "connection_limit_reached"},
    [REASON_MEMORY_SHARE] = {.code = "memory-share",
                             .meaning = "the sandbox holds its share of postern's memory",
                             .status = 429,
                             .proxy_error = "connection_limit_reached"},
    [REASON_LOG_SHARE] = {.code = "log-share",
                          .meaning = "the sandbox has used its share of the audit log's disk",
                          .status = 429,
                          .proxy_error = "connection_limit_reached"},
    [REASON_UNKNOWN_CLIENT] = {"unknown-client", "the policy has no client at this address", 403,
                               DENIED},
    [REASON_BAD_CREDENTIALS] = {"bad-credentials", "the proxy credentials are missing or wrong",
                                407, DENIED},
    [REASON_PACKAGE] = {"package", "the policy refuses this package", 403, DENIED},
    [REASON_LOG_UNWRITABLE] = {"log-unwritable", "the audit log cannot be written", 503,
                               "proxy_internal_error"},

    [REASON_HOST_PORT] = {"host-port", "--host-port opens this port of the host"},
    [REASON_PUBLISH] = {"publish", "--publish opens this port of the sandbox"},
    [REASON_INBOUND] = {"inbound", "--inbound opens this port of the sandbox"},

    [REASON_DNS_ERROR] = {"dns-error", "the name does not resolve", 502, "dns_error"},
    [REASON_CONNECT_ERROR] = {"connect-error", "the origin cannot be reached", 502,
                              "destination_unavailable"},
    [REASON_PARENT_ERROR] = {"parent-error", "the parent proxy did not connect it", 502,
                             "destination_unavailable"},
    [REASON_ORIGIN_TLS] = {"origin-tls", "the TLS handshake with the origin failed", 502,
                           "tls_protocol_error"},
    [REASON_BAD_RESPONSE] = {"bad-response", "the origin's response is malformed", 502,
                             "http_protocol_error"},
    [REASON_BAD_METADATA] = {"bad-metadata", "the registry's metadata cannot be read", 502,
                             "http_protocol_error"},
    [REASON_HASH_MISMATCH] = {"hash-mismatch", "the file is not the one that was expected", 403,
                              DENIED},
    [REASON_ORIGIN_CLOSED] = {"origin-closed", "the origin closed the connection early", 502,
                              "connection_terminated", true},
    [REASON_NETWORK_CHANGED] = {"network-changed", "the host's network changed", 502,
                                "connection_terminated"},
    [REASON_CLIENT_CLOSED] = {"client-closed", "the client closed the connection early", 400,
                              MALFORMED, true},
    [REASON_TIMEOUT] = {"timeout", "a timeout fired", 504, "connection_timeout"},
    [REASON_REVOKED] = {"revoked", "a new policy no longer allows it", 403, DENIED},
    [REASON_STOPPED] = {"stopped", "postern stopped first", 503, "proxy_internal_error", true},

    [REASON_TORN_LINE] = {"torn-line", "an incomplete line in the log was closed off"},
    [REASON_OVERFLOW] = {"overflow", "records came faster than they could be taken"},
};

const struct reason_info *reason_info(enum reason reason)
{
    assert(reason < REASON_COUNT);
    return &REASONS[reason];
}

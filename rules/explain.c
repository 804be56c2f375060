#include "rules/explain.h"

#include <stdio.h>
#include <string.h>

#include "rules/address_class.h"
#include "rules/inspection.h"
#include "rules/packages/recognize.h"

enum {
    MAX_SHOWN_PATH = 100
};

static void add_origin(struct buffer *out, const struct url *url)
{
    char authority[AUTHORITY_TEXT];

    buffer_format(out, "%s://%s", scheme_name(url->scheme),
                  host_format(&url->host, url_unusual_port(url), authority));
}

static void add_subject(struct buffer *out, const struct facts *facts)
{
    const struct url *url = facts->url;
    char authority[AUTHORITY_TEXT];

    if (!url->host.name[0]) {
        buffer_add_text(out, "a request");
    } else if (!url->port) {
        buffer_format(out, "the look-up of %s", url->host.name);
    } else if (!facts->method.length) {
        buffer_format(out, "a connection to %s", host_format(&url->host, url->port, authority));
    } else {
        buffer_format(out, "%.*s ", SPAN_ARGS(facts->method));
        add_origin(out, url);
        if (span_starts(url->path, "/"))
            buffer_add_escaped(out, span_first(url->path, MAX_SHOWN_PATH), "");
        if (url->path.length > MAX_SHOWN_PATH)
            buffer_add_text(out, "...");
    }
}

/* People paste the fix into a shell, and the sandbox chose the path: so only tame bytes go in. */
static void add_path_pattern(struct buffer *out, struct span path)
{
    size_t tame = 0;

    while (tame < path.length && tame < MAX_SHOWN_PATH &&
           (ascii_is_alnum(path.data[tame]) || strchr("/._-~@+=,:", path.data[tame])) &&
           !(path.data[tame] == '/' && tame && path.data[tame - 1] == '/'))
        tame++;
    if (tame == path.length && tame) {
        buffer_add_span(out, path);
        return;
    }
    while (tame && path.data[--tame] != '/')
        ;
    buffer_format(out, "%.*s/**", (int)tame, tame ? path.data : "");
}

/* Suggests a rule for the whole host, unless the policy already goes by requests there. */
static void add_allow_flag(struct buffer *out, const struct url *url, bool with_path)
{
    char authority[AUTHORITY_TEXT];
    const char *quote = with_path || url->host.address.family == AF_INET6 ? "'" : "";
    bool usual_port = url->port == 80 || url->port == 443;

    buffer_format(out, "add --allow %s", quote);
    if (with_path || url->scheme == SCHEME_TCP)
        add_origin(out, url);
    else
        buffer_add_text(out, host_format(&url->host, usual_port ? 0 : url->port, authority));
    if (with_path)
        add_path_pattern(out, url->path);
    buffer_add_text(out, quote);
}

void explain_rule(const struct rule *rule, struct buffer *out)
{
    if (rule->text)
        buffer_format(out, "%s (%s)", rule->text, rule->source);
    else
        buffer_add_text(out, rule->source);
}

static void add_raw_fix(struct buffer *fix, const struct url *url, const struct decision *decision)
{
    if (decision->has_request_rules)
        buffer_add_text(fix, "remove the path and method rules for this host and port, and ");
    add_allow_flag(fix, url, false);
}

static void explain_no_rule(const struct facts *facts, const struct decision *decision,
                            struct buffer *why, struct buffer *fix)
{
    static const char *const parts[] = {
        [IF_PORT] = "port", [IF_SCHEME] = "scheme",       [IF_METHOD] = "method",
        [IF_PATH] = "path", [IF_GIT] = "kind of request", [IF_ADDRESS_OPEN] = "address"};

    if (decision->nearest && decision->nearest->action == ACTION_ALLOW) {
        buffer_add_text(why, ", and ");
        explain_rule(decision->nearest, why);
        buffer_format(why, " does not cover this %s", parts[decision->nearest_failed]);
    }
    if (address_is_loopback(&facts->url->host.address) ||
        strcmp(facts->url->host.name, "localhost") == 0)
        buffer_format(fix,
                      "connect without the proxy and, if the server is the host's, add "
                      "--host-port %u",
                      facts->url->port ? facts->url->port : 80);
    else if (facts->url->scheme == SCHEME_TCP)
        add_raw_fix(fix, facts->url, decision);
    else
        add_allow_flag(fix, facts->url,
                       facts->method.length && decision->nearest &&
                           rule_needs_request(decision->nearest));
}

static void explain_address(const struct facts *facts, const struct decision *decision,
                            struct buffer *why, struct buffer *fix)
{
    enum address_block block = decision->block;
    const struct url *url = facts->url;
    struct url direct = *url;
    struct address embedded;
    char text[AUTHORITY_TEXT];

    host_from_address(&direct.host, facts->address);
    buffer_clear(why);
    buffer_format(why, "its address %s is %s", direct.host.name,
                  block == ADDRESS_BLOCK_LOCAL      ? "the host's own"
                  : block == ADDRESS_BLOCK_METADATA ? "link-local or a cloud's metadata service"
                                                    : "not public");
    if (block == ADDRESS_BLOCK_NOT_PUBLIC) {
        buffer_format(fix, "add --allow-address %s", direct.host.name);
        if (address_embedded_ipv4(facts->address, &embedded))
            buffer_format(fix, " --allow-address %s", address_format(&embedded, text));
    } else if (url->host.address.family) {
        add_allow_flag(fix, url, false);
    } else if (block == ADDRESS_BLOCK_LOCAL && rule_needs_request(decision->nearest)) {
        buffer_add_text(fix, "put allow_private: true in ");
        explain_rule(decision->nearest, fix);
    } else if (block == ADDRESS_BLOCK_LOCAL) {
        buffer_format(fix, "add --allow '{host: \"%s%s\", allow_private: true}'",
                      url->scheme == SCHEME_TCP ? "tcp://" : "",
                      host_format(&url->host, url->port, text));
    } else {
        buffer_add_text(fix, "ask for the address itself and ");
        add_allow_flag(fix, &direct, false);
    }
}

/* Adds to the reason's plain meaning, and says what would allow the request. */
static void elaborate(const struct facts *facts, const struct decision *decision,
                      struct buffer *why, struct buffer *fix)
{
    char text[ADDRESS_TEXT];

    switch (decision->reason) {
    case REASON_NO_RULE:
        if (decision->is_from_squid)
            buffer_add_text(fix, "add an \"http_access allow\" line for it");
        else
            explain_no_rule(facts, decision, why, fix);
        break;
    case REASON_NO_ROUTE:
        buffer_add_text(fix, "change never_direct or cache_peer_access");
        break;
    case REASON_DENY_RULE:
        buffer_add_text(why, ", namely ");
        explain_rule(decision->rule, why);
        buffer_add_text(fix, decision->is_from_squid ? "put a line for it before that one"
                                                     : "remove or narrow that rule");
        break;
    case REASON_PRIVATE_ADDRESS:
        explain_address(facts, decision, why, fix);
        break;
    case REASON_DENIED_ADDRESS:
        buffer_format(why, " %s", address_format(facts->address, text));
        buffer_add_text(fix, "take the address out of addresses.deny");
        break;
    case REASON_AMBIGUOUS_PATH:
        buffer_add_text(fix, "send the path in its plain form, or give this host no path rules");
        break;
    case REASON_NAME_MISMATCH:
        buffer_add_text(fix, "use one name and port for the connection, its TLS and its Host");
        break;
    case REASON_UNKNOWN_ADDRESS:
        buffer_add_text(fix, "connect by name, or move dns.pool if this is a real address");
        break;
    case REASON_CLIENT_TLS:
        buffer_add_text(fix, "make the client trust the file in $SSL_CERT_FILE, or allow the whole "
                             "host so that it is not inspected");
        break;
    case REASON_LIMIT:
        buffer_add_text(fix, "raise that limit in the policy");
        break;
    case REASON_MEMORY_SHARE:
        buffer_add_text(fix, "make fewer requests at once, or raise the memory limit of postern's "
                             "container or service");
        break;
    case REASON_LOG_SHARE:
        buffer_add_text(fix, "rotate the audit log, or free space on its disk");
        break;
    case REASON_UNKNOWN_CLIENT:
        buffer_add_text(fix, "add the address to \"from\" under \"clients\"");
        break;
    case REASON_BAD_CREDENTIALS:
        buffer_add_text(fix, "use the proxy as http://USER:PASSWORD@HOST:PORT");
        break;
    case REASON_NOT_HTTP:
        if (decision->is_from_squid)
            buffer_add_text(fix, "have ssl_bump splice it at step 1");
        else
            add_raw_fix(fix, facts->url, decision);
        break;
    default:
        break;
    }
}

/* Some details hold the advice, so that it can be given from the log too. False for any other. */
static bool explain_by_detail(const struct decision *decision, struct buffer *why,
                              struct buffer *fix)
{
    struct recognition registry = recognition_read(decision->detail);
    struct span remedy = span_of(decision->detail);

    if (span_take(&remedy, DETAIL_CLIENT_CERTIFICATE REMEDY_MARK)) {
        buffer_add_text(why, " (" DETAIL_CLIENT_CERTIFICATE ")");
        buffer_add_span(fix, remedy);
        return true;
    }
    if (!registry.why)
        return false;
    buffer_format(why, ", and %s", registry.why);
    if (registry.rule)
        buffer_format(fix, "add --allow %s", registry.rule);
    else
        buffer_add_text(fix, registry.fix);
    return true;
}

/* Rules and file names may hold any bytes, but a reason phrase or a terminal may not. */
static void copy_printable(char *text, size_t size, struct buffer *from)
{
    snprintf(text, size, "%s", buffer_text(from));
    for (; *text; text++)
        if (*text < ' ' || *text > '~')
            *text = '?';
    buffer_free(from);
}

static void assemble(struct explanation *explanation, struct buffer *subject, struct buffer *why,
                     struct buffer *fix)
{
    copy_printable(explanation->subject, sizeof(explanation->subject), subject);
    copy_printable(explanation->why, sizeof(explanation->why), why);
    copy_printable(explanation->fix, sizeof(explanation->fix), fix);
}

void explain(const struct facts *facts, const struct decision *decision,
             struct explanation *explanation)
{
    struct buffer subject = {0}, why = {0}, fix = {0};

    if (decision->subject)
        buffer_add_text(&subject, decision->subject);
    else
        add_subject(&subject, facts);
    if (decision->fix) {
        buffer_add_text(&why, decision->detail);
        buffer_add_text(&fix, decision->fix);
        assemble(explanation, &subject, &why, &fix);
        return;
    }
    buffer_add_text(&why, reason_info(decision->reason)->meaning);
    if (!explain_by_detail(decision, &why, &fix)) {
        elaborate(facts, decision, &why, &fix);
        if (decision->detail)
            buffer_format(&why, " (%s)", decision->detail);
    }
    assemble(explanation, &subject, &why, &fix);
}

void explain_packet(const struct policy *policy, const struct local_addresses *local,
                    const struct url *destination, const char *protocol,
                    struct explanation *explanation)
{
    struct buffer subject = {0}, why = {0}, fix = {0};
    struct url url = *destination;
    struct facts facts = {.url = &url, .local = local};
    char authority[AUTHORITY_TEXT];

    url.scheme = SCHEME_TCP;
    facts.address = url.host.address.family ? &url.host.address : NULL;
    struct decision decision = engine_decide(policy, &facts);
    buffer_format(&subject, "%s to %s", protocol, host_format(&url.host, url.port, authority));
    buffer_add_text(&why, reason_info(REASON_FENCE)->meaning);
    if (strcmp(protocol, "tcp") != 0 || !url.port) {
        buffer_add_text(&why, ", and only TCP can be allowed");
    } else if (decision.fix) {
        buffer_add_text(&fix, decision.fix);
    } else if (decision.reason == REASON_DENY_RULE) {
        buffer_add_text(&why, ", and a deny rule matches it");
        elaborate(&facts, &decision, &why, &fix);
    } else {
        url.scheme = url.port == 80 || url.port == 443 ? SCHEME_UNKNOWN : SCHEME_TCP;
        add_raw_fix(&fix, &url, &decision);
    }
    assemble(explanation, &subject, &why, &fix);
}

void explain_for_sandbox(struct explanation *explanation, const char *name)
{
    static const char flag[] = "add --allow ";
    struct buffer fix = {0};

    if (!span_starts(span_of(explanation->fix), flag))
        return;
    buffer_format(&fix, "have the operator run: postern sandbox allow %s %s", name,
                  explanation->fix + strlen(flag));
    copy_printable(explanation->fix, sizeof(explanation->fix), &fix);
}

void explain_in_one_line(const struct explanation *explanation, struct buffer *out)
{
    buffer_format(out, "%s: %s", explanation->subject, explanation->why);
    if (explanation->fix[0])
        buffer_format(out, "; to allow it, %s", explanation->fix);
}

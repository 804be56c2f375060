#include "cli/log/recall.h"

#include <string.h>

#include "base/error.h"
#include "proxy/unix_refusals.h"
#include "rules/special.h"

/* Until a connection's first bytes are read, its protocol is given as tcp. */
bool recall_is_unopened(const struct entry *entry)
{
    if (strcmp(entry->protocol, "tcp") != 0 || entry_is_query(entry))
        return false;
    if (entry_is(entry, EVENT_PACKET))
        return entry->port == 80 || entry->port == 443;
    return entry->verdict == VERDICT_ALLOW ? !entry->address[0] : entry->reason != REASON_NOT_HTTP;
}

static enum scheme recall_scheme(const struct entry *entry)
{
    if (entry_is(entry, EVENT_DNS))
        return SCHEME_UNKNOWN;
    if (strcmp(entry->protocol, "http") == 0)
        return SCHEME_HTTP;
    return strcmp(entry->protocol, "https") == 0 || strcmp(entry->protocol, "tls") == 0 ||
                   recall_is_unopened(entry)
               ? SCHEME_HTTPS
               : SCHEME_TCP;
}

bool recall_facts(const struct entry *entry, struct recalled *recalled)
{
    static const struct machine no_machine;
    struct url *url = &recalled->url;
    struct address literal;

    *recalled = (struct recalled){.url = {.scheme = recall_scheme(entry),
                                          .port = (uint16_t)entry->port,
                                          .path = span_of(entry->path)},
                                  .facts = {.url = url, .machine = &no_machine}};
    if (entry_is(entry, EVENT_REQUEST) || entry_is(entry, EVENT_PAGE))
        recalled->facts.method = span_of(entry->method);
    /* A query's and a packet's address may be a synthetic one. */
    if (entry_is_contact(entry) && address_parse(span_of(entry->address), &recalled->address))
        recalled->facts.address = &recalled->address;
    if (address_parse(span_of(entry->host), &literal)) {
        host_from_address(&url->host, &literal);
        recalled->facts.address = &url->host.address;
        return true;
    }
    if (!host_parse_ascii(span_of(entry->host), &url->host))
        return true;
    url->host = (struct host){0};
    return false;
}

static enum barrier guess_barrier(const struct address *address)
{
    struct address embedded;

    if (special_class(address) == ADDRESS_METADATA ||
        (special_embedded(address, &embedded) && special_class(&embedded) == ADDRESS_METADATA))
        return BARRIER_METADATA;
    if (address_is_unspecified(address))
        return BARRIER_RESERVED;
    return special_class(address) == ADDRESS_PUBLIC || special_class(address) == ADDRESS_LOOPBACK
               ? BARRIER_MACHINE
               : BARRIER_NOT_PUBLIC;
}

void recall_explanation(const struct entry *entry, const struct policy *empty,
                        struct explanation *explanation)
{
    /* The log does not say which rule came nearest. If TLS was opened, one went by requests. */
    static struct condition by_path[] = {{.kind = IF_HOST}, {.kind = IF_PATH}};
    bool was_inspected = entry->verdict == VERDICT_DENY && strcmp(entry->protocol, "https") == 0;
    struct rule nearest = {.action = ACTION_OBSERVE,
                           .conditions = by_path,
                           .condition_count = 1 + was_inspected,
                           .source = "the rule that allows it"};
    struct rule rule = {.source = entry->rule[0] ? entry->rule : "one that the log does not name"};
    struct decision decision = {.reason = entry->reason,
                                .rule = &rule,
                                .nearest = &nearest,
                                .detail = entry->detail[0] ? entry->detail : NULL,
                                .subject = entry->purl[0] ? entry->purl : NULL};
    struct recalled recalled;
    bool has_host = recall_facts(entry, &recalled);
    bool is_by_address =
        entry->reason == REASON_PRIVATE_ADDRESS || entry->reason == REASON_DENIED_ADDRESS;
    struct error fix;

    if (entry->reason == REASON_UNIX_SOCKET) {
        unix_refusal_explain_logged(entry->path, explanation);
        return;
    }
    if (has_host && entry->reason == REASON_FENCE) {
        explain_packet(empty, recalled.facts.machine, &recalled.url, entry->protocol, explanation);
        return;
    }
    if (entry->reason == REASON_PACKAGE && decision.detail) {
        error_set(&fix, "change what the policy says of packages (%s)", rule.source);
        decision.fix = fix.text;
    } else if (!entry->reason || (is_by_address && !recalled.facts.address) ||
               (!has_host &&
                (entry->reason == REASON_NO_RULE || entry->reason == REASON_NOT_HTTP))) {
        decision.detail = entry->reason ? reason_info(entry->reason)->meaning : entry->reason_text;
        decision.fix = "";
    } else if (is_by_address) {
        decision.barrier = guess_barrier(recalled.facts.address);
    }
    explain(&recalled.facts, &decision, explanation);
}

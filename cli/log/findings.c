#include "cli/log/findings.h"

#include <string.h>

#include "cli/log/recall.h"
#include "cli/log/text.h"

enum {
    MAX_NAMED_HOSTS = 5
};

static void add_policy(struct findings *findings, const struct policy *policy)
{
    findings->policies = arena_grow(&findings->arena, findings->policies, findings->policy_count,
                                    sizeof(struct policy *));
    findings->policies[findings->policy_count++] = policy;
    for (size_t i = 0; i < ECOSYSTEM_COUNT; i++) {
        struct stock *stock = policy->stocks[i];
        for (size_t j = 0; stock && j < stock->registry_count; j++) {
            struct span name = span_of(stock->registries[j].base.host.name);
            if (!table_get(&findings->registry_hosts, name))
                table_put(&findings->registry_hosts, name, stock);
        }
    }
}

/* A registry's requests can be read and still not be judged, if the policy does not name it. */
static void count_file(struct findings *findings, const struct entry *end)
{
    struct arena arena = {0};
    struct recalled recalled;

    if (end->status != 200 || end->reason || strcmp(end->method, "GET") != 0 ||
        !table_get(&findings->registry_hosts, span_of(end->host)) || !recall_facts(end, &recalled))
        return;
    for (size_t i = 0; i < findings->policy_count; i++) {
        struct claim claim = stocks_claim(findings->policies[i], &recalled.url, &arena);
        if (claim.stock && claim.route.kind == ROUTE_FILE) {
            findings->files_passed[ecosystem_find(span_of(claim.stock->ecosystem->name))]++;
            break;
        }
    }
    arena_free(&arena);
}

static bool visit(void *context, const struct entry *entry)
{
    struct findings *findings = context;

    if (entry_is(entry, EVENT_END))
        count_file(findings, entry);
    for (size_t i = 0; entry->purl[0] && entry->verdict == VERDICT_ALLOW && i < ECOSYSTEM_COUNT;
         i++) {
        struct span purl = span_of(entry->purl);
        findings->files_recorded[i] += span_take(&purl, "pkg:") &&
                                       span_take(&purl, ECOSYSTEMS[i]->purl_type) &&
                                       span_starts(purl, "/");
    }
    return summary_add(&findings->summary, entry);
}

static void add_gap(struct findings *findings, const char *kind, bool is_certain, const char *text)
{
    *ARENA_PUSH(&findings->arena, findings->gaps, findings->gap_count) =
        (struct gap){.kind = kind, .text = text, .is_certain = is_certain};
}

/* The ecosystem whose registry it is, or NULL. */
static const char *find_registry(const struct findings *findings, const struct blind_spot *spot)
{
    const struct stock *stock = table_get(&findings->registry_hosts, span_of(spot->host));
    struct url url = {.scheme = SCHEME_HTTPS, .port = spot->port};
    struct address literal;

    if (address_parse(span_of(spot->host), &literal))
        host_from_address(&url.host, &literal);
    else if (host_parse_ascii(span_of(spot->host), &url.host))
        return NULL;
    for (size_t i = 0; stock && i < findings->policy_count; i++)
        if (stocks_have_origin(findings->policies[i], &url))
            return stock->ecosystem->name;
    return NULL;
}

static void find_tunnels(struct findings *findings)
{
    const struct roll *spots = &findings->summary.blind_spots;
    struct buffer names = {0};
    size_t others = 0;

    ROLL_FOREACH (const struct blind_spot, spot, spots) {
        const char *ecosystem = find_registry(findings, spot);
        if (ecosystem)
            add_gap(findings, "tunnelled-registry", true,
                    arena_format(&findings->arena,
                                 "The %s registry at %s:%u was tunnelled (%llu connection%s), so "
                                 "what came from it was not seen. To see it, name %s under "
                                 "\"packages\" in the policy, or add --allow preset:%s.",
                                 ecosystem, spot->host, spot->port,
                                 (unsigned long long)spot->tunnels, plural(spot->tunnels),
                                 ecosystem, ecosystem));
        else if (++others <= MAX_NAMED_HOSTS)
            buffer_format(&names, "%s%s:%u", others > 1 ? ", " : "", spot->host, spot->port);
    }
    if (others > MAX_NAMED_HOSTS)
        buffer_format(&names, " and %zu more", others - MAX_NAMED_HOSTS);
    if (others)
        add_gap(findings, "other-tunnels", false,
                arena_format(&findings->arena,
                             "%s%zu other tunnelled host%s could have served packages unseen: %s.",
                             spots->turned_away ? "Over " : "", others, plural(others),
                             buffer_text(&names)));
    buffer_free(&names);
}

static void add_counted_gap(struct findings *findings, const char *kind, const char *opening,
                            uint64_t count)
{
    if (count)
        add_gap(findings, kind, true,
                arena_format(&findings->arena, "%s: %llu.", opening, (unsigned long long)count));
}

static void find_gaps(struct findings *findings)
{
    const struct summary *summary = &findings->summary;

    find_tunnels(findings);
    for (size_t i = 0; i < ECOSYSTEM_COUNT; i++)
        if (findings->files_passed[i] > findings->files_recorded[i])
            add_counted_gap(findings, "unrecorded-files",
                            arena_format(&findings->arena,
                                         "Files from the %s registry that passed as ordinary "
                                         "requests, since the policy did not name it",
                                         ECOSYSTEMS[i]->name),
                            findings->files_passed[i] - findings->files_recorded[i]);
    add_counted_gap(findings, "lost-records", "Records that postern could not write",
                    summary->lost);
    add_counted_gap(findings, "skipped-lines", "Lines of the log that could not be read",
                    summary->skipped);
    add_counted_gap(findings, "too-many", "Records left out because the list is full",
                    summary->packages.turned_away);
}

bool findings_gather(struct findings *findings, const struct query *query, struct error *error)
{
    struct filter filter = query->filter;

    *findings = (struct findings){.query = query};
    filter.keeps_ends = true;
    summary_init(&findings->summary);
    known_load(&findings->known);
    add_policy(findings, query->policy);
    for (size_t i = 0; i < query->policy->guest_count; i++)
        add_policy(findings, query->policy->guests[i].policy);
    for (size_t i = 0; i < findings->known.count; i++)
        add_policy(findings, findings->known.presets[i].policy);
    if (!selection_visit(&query->reading, &filter, visit, findings, &findings->summary.skipped,
                         error))
        return false;
    summary_sort(&findings->summary);
    find_gaps(findings);
    return true;
}

void findings_free(struct findings *findings)
{
    summary_free(&findings->summary);
    known_free(&findings->known);
    table_free(&findings->registry_hosts, NULL);
    arena_free(&findings->arena);
}

/* `check --replay`: which of a log's verdicts a policy would change. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "audit/read/group_table.h"
#include "base/json_writer.h"
#include "cli/check.h"
#include "cli/commands.h"
#include "cli/log/record_facts.h"
#include "cli/log/text.h"
#include "proxy/sandbox/sandbox.h"
#include "rules/packages/policy.h"

enum {
    MAX_CHANGES = 20000
};

/* VERDICT_NONE is for what the log says too little about. */
struct judgement {
    enum verdict verdict;
    struct decision decision;
    const char *doubt;
};

struct change {
    enum verdict before, after;
    const char *subject, *why, *reason, *rule;
    uint64_t count;
};

struct replay_counts {
    const struct replay *replay;
    struct group_table changes;
    uint64_t decisions, newly_refused, newly_allowed, otherwise_changed, unknown;
    struct buffer text;
};

/* The others, such as a malformed request or a limit, are not for the rules to change. */
static bool is_for_rules(const struct entry *entry)
{
    if (!entry->verdict || (entry->reason_text[0] && !entry->reason))
        return false;
    if (entry_is(entry, EVENT_PACKET))
        return entry->reason == REASON_FENCE && strcmp(entry->protocol, "tcp") == 0 && entry->port;
    if (entry_is_query(entry))
        return entry->reason <= REASON_DENY_RULE && !entry->detail[0];
    return entry_is_request_or_tunnel(entry) && entry->port &&
           (entry->reason <= REASON_DENIED_ADDRESS || entry->reason == REASON_NOT_HTTP ||
            entry->reason == REASON_PACKAGE);
}

static int preference(const struct decision *decision)
{
    if (decision->answer == ANSWER_DENY)
        return 0;
    return decision->answer == ANSWER_NEED_REQUEST ? 1 : decision->reason ? 2 : 3;
}

/* A tcp:// rule lets anything pass, and what showed nothing might have been either scheme. */
static struct decision decide_connection(const struct policy *policy, const struct entry *entry,
                                         struct record_facts *record_facts, struct arena *arena)
{
    struct decision best = check_decide(policy, &record_facts->facts, arena);
    enum scheme own = record_facts->url.scheme;
    unsigned others = SCHEME_TCP | (record_is_unopened(entry) ? SCHEME_HTTP : 0);

    for (unsigned scheme = SCHEME_HTTP; scheme <= SCHEME_TCP; scheme <<= 1) {
        record_facts->url.scheme = scheme;
        struct decision other = others & scheme && !policy->squid
                                    ? check_decide(policy, &record_facts->facts, arena)
                                    : best;
        best = preference(&other) > preference(&best) ? other : best;
    }
    record_facts->url.scheme = own;
    /* The fence lets through only the addresses that a rule names. */
    if (entry_is(entry, EVENT_PACKET) && record_facts->url.host.address.family && best.rule &&
        !(best.rule->condition_count && best.rule->conditions[0].host.address.family))
        return (struct decision){.reason = REASON_FENCE};
    return best;
}

/* What postern fetched for a client from a registry's mirror or CDN needs no rule of its own. */
static const struct rule *find_implicit_rule(const struct policy *policy, const struct entry *entry)
{
    struct span detail = span_of(entry->detail);

    if (entry->verdict == VERDICT_DENY ||
        (!span_starts(detail, DETAIL_ON_BEHALF) && !span_starts(detail, DETAIL_REDIRECTED)))
        return NULL;
    for (size_t i = 0; i < ECOSYSTEM_COUNT; i++)
        if (policy->package_policies[i])
            return &policy->package_policies[i]->allow_private_rule;
    return NULL;
}

static const char *find_doubt(const struct policy *policy, const struct entry *entry,
                              const struct url *url, struct arena *arena)
{
    struct registry_match match = registry_match_url(policy, url, arena);

    if (match.packages && package_policy_restricts(match.packages) &&
        match.packages->ecosystem->read &&
        (entry->reason == REASON_PACKAGE ||
         (match.route.kind == ROUTE_FILE && package_policy_needs_dates(match.packages))))
        return "it depends on what the registry says of the package";
    return NULL;
}

static struct judgement judge(const struct replay *replay, const struct entry *entry,
                              struct record_facts *record_facts, struct arena *arena)
{
    const struct client_entry *client_entry =
        policy_find_client_named(replay->policy, entry->sandbox);
    const struct policy *policy = client_entry ? client_entry->policy : replay->policy;
    struct facts *facts = &record_facts->facts;
    struct judgement judgement = {0};

    facts->local = replay->local;
    facts->squid_facts = replay->squid_facts;
    if (entry->source[0] && !address_parse(span_of(entry->source), &facts->squid_facts.source))
        facts->squid_facts = replay->squid_facts;
    facts->implicit_allow_rule = find_implicit_rule(policy, entry);
    /* The log has no queries, and a rule for git goes by this one. A push shows by its POST. */
    if (span_ends(record_facts->url.path, "/info/refs"))
        record_facts->url.query = span_of("?service=git-upload-pack");
    if (entry_is_query(entry))
        judgement.decision = engine_decide(policy, facts);
    else if (facts->method.length)
        judgement.decision = check_decide(policy, facts, arena);
    else
        judgement.decision = decide_connection(policy, entry, record_facts, arena);

    if (judgement.decision.answer == ANSWER_NEED_REQUEST && !entry_is_query(entry) &&
        (policy->squid || !policy->inspect_all || rule_needs_request(judgement.decision.rule) ||
         judgement.decision.has_request_rules || registries_have_host(policy, facts->url)))
        judgement.doubt = "it would be inspected, and the log does not have its requests";
    else if (judgement.decision.answer != ANSWER_DENY && facts->method.length)
        judgement.doubt = find_doubt(policy, entry, &record_facts->url, arena);
    judgement.verdict = judgement.doubt ? VERDICT_NONE : decision_verdict(&judgement.decision);
    return judgement;
}

static const char *name_verdict(enum verdict verdict)
{
    return verdict ? verdict_name(verdict) : "unknown";
}

static void note_change(struct replay_counts *tally, const struct entry *entry,
                        const struct facts *facts, const struct judgement *judgement)
{
    const struct decision *decision = &judgement->decision;
    struct group_table *groups = &tally->changes;
    struct buffer *text = &tally->text;
    struct explanation words;
    bool is_new;

    explain(facts,
            judgement->verdict == VERDICT_ALLOW || judgement->doubt
                ? &(struct decision){.detail = "", .fix = ""}
                : decision,
            &words);
    buffer_clear(text);
    buffer_format(text, "%d %d %s", entry->verdict, judgement->verdict, words.subject);
    struct change *change = group_table_row(groups, buffer_span(text), &is_new);
    if (!change)
        return;
    change->count += entry->count;
    if (!is_new)
        return;
    buffer_clear(text);
    if (judgement->doubt) {
        buffer_add_text(text, judgement->doubt);
    } else if (judgement->verdict == VERDICT_ALLOW) {
        buffer_add_text(text, "by ");
        explain_rule(decision->rule, text);
    } else {
        buffer_add_text(text, words.why);
    }
    *change = (struct change){
        .before = entry->verdict,
        .after = judgement->verdict,
        .subject = group_table_text(groups, span_of(words.subject)),
        .why = group_table_text(groups, buffer_span(text)),
        .reason = judgement->doubt ? NULL : reason_info(decision->reason)->code,
        .rule = decision->rule ? group_table_text(groups, span_of(decision->rule->source)) : NULL,
        .count = entry->count};
}

static void replay_entry(struct replay_counts *tally, const struct entry *entry)
{
    struct arena arena = {0};
    struct record_facts record_facts;

    if (!is_for_rules(entry) || !facts_from_record(entry, &record_facts))
        return;
    struct judgement judgement = judge(tally->replay, entry, &record_facts, &arena);
    uint64_t *count = !judgement.verdict                  ? &tally->unknown
                      : judgement.verdict == VERDICT_DENY ? &tally->newly_refused
                      : entry->verdict == VERDICT_DENY    ? &tally->newly_allowed
                                                          : &tally->otherwise_changed;
    tally->decisions += entry->count;
    if (judgement.verdict != entry->verdict) {
        *count += entry->count;
        note_change(tally, entry, &record_facts.facts, &judgement);
    }
    arena_free(&arena);
}

static int compare_changes(const void *first, const void *second)
{
    static const int ranks[] = {
        [VERDICT_DENY] = 0, [VERDICT_NONE] = 1, [VERDICT_WOULD_DENY] = 2, [VERDICT_ALLOW] = 3};
    const struct change *a = first, *b = second;
    int order = ranks[a->after] - ranks[b->after];

    order = order ? order : (int)a->before - (int)b->before;
    return order ? order : strcmp(a->subject, b->subject);
}

static void print_json(struct replay_counts *tally)
{
    struct buffer *line = &tally->text;

    GROUP_TABLE_FOREACH(const struct change, change, &tally->changes)
    {
        buffer_clear(line);
        buffer_add_byte(line, '{');
        json_add_text(line, "subject", change->subject);
        json_add_text(line, "before", name_verdict(change->before));
        json_add_text(line, "after", name_verdict(change->after));
        json_add_number(line, "count", change->count);
        json_add_text(line, "reason", change->reason);
        json_add_text(line, "rule", change->rule);
        json_add_text(line, "why", change->why);
        buffer_add_byte(line, '}');
        puts(buffer_text(line));
    }
}

static void print_text(const struct replay_counts *tally)
{
    struct text_table table = {.alignments = "lrl"};

    GROUP_TABLE_FOREACH(const struct change, change, &tally->changes)
    text_table_add(&table, "%s -> %s\t%llux\t%s: %s", name_verdict(change->before),
                   name_verdict(change->after), (unsigned long long)change->count, change->subject,
                   change->why);
    text_table_print(&table);
    printf("%llu decision%s: %llu newly refused, %llu newly allowed",
           (unsigned long long)tally->decisions, plural(tally->decisions),
           (unsigned long long)tally->newly_refused, (unsigned long long)tally->newly_allowed);
    if (tally->otherwise_changed)
        printf(", %llu between allow and would-deny", (unsigned long long)tally->otherwise_changed);
    if (tally->unknown)
        printf(", %llu unknown", (unsigned long long)tally->unknown);
    putchar('\n');
}

int replay_log(const struct replay *replay, struct error *error)
{
    struct reader *reader = reader_open(&replay->reader_options, error);
    struct replay_counts tally = {
        .replay = replay, .changes = {.row_size = sizeof(struct change), .limit = MAX_CHANGES}};
    bool has_records = false;

    if (!reader)
        return EXIT_USAGE;
    for (const struct entry *entry; (entry = reader_next(reader)); has_records = true)
        replay_entry(&tally, entry);
    bool was_read = reader_close(reader, error) &&
                    (has_records || error_set(error, "there is no record to replay in %s",
                                              replay->reader_options.paths[0]));
    group_table_sort(&tally.changes, compare_changes);
    if (was_read && replay->as_json)
        print_json(&tally);
    else if (was_read)
        print_text(&tally);
    if (tally.changes.overflow_count)
        log_stderr("warning: only the first %d different changes are listed", MAX_CHANGES);
    group_table_free(&tally.changes);
    buffer_free(&tally.text);
    return !was_read ? EXIT_USAGE : tally.newly_refused ? EXIT_DENIED : EXIT_SUCCESS;
}

/* `postern log report`, as text and as JSON. */
#include <stdio.h>
#include <stdlib.h>

#include "base/date.h"
#include "base/quantity.h"
#include "cli/log/findings.h"
#include "cli/log/recall.h"
#include "cli/log/text.h"

enum {
    FIRST_ROWS = 20
};

static void print_rest(const struct roll *roll, size_t most)
{
    if (roll->count > most)
        printf("and %zu more; --all lists them\n", roll->count - most);
    if (roll->turned_away)
        printf("The list is full, so %llu records count only in the totals; use filters.\n",
               (unsigned long long)roll->turned_away);
}

static void print_traffic(const struct roll *roll, const char *title, bool with_refusals,
                          size_t most)
{
    struct grid grid = {.alignments = "lrrrrr"};
    char up[SIZE_TEXT], down[SIZE_TEXT], refused[SIZE_TEXT];

    if (!roll->count)
        return;
    grid_add(&grid, "%s\tREQUESTS\tTUNNELS\tUP\tDOWN\t%s", title, with_refusals ? "REFUSED" : "");
    for (size_t i = 0; i < roll->count && i < most; i++) {
        const struct traffic *row = roll->rows[i];
        snprintf(refused, sizeof(refused), "%llu", (unsigned long long)row->refused);
        grid_add(&grid, "%s\t%llu\t%llu\t%s\t%s\t%s", row->name, (unsigned long long)row->requests,
                 (unsigned long long)row->tunnels, quantity_format_size(row->bytes_sent, up),
                 quantity_format_size(row->bytes_down, down), with_refusals ? refused : "");
    }
    putchar('\n');
    grid_print(&grid);
    print_rest(roll, most);
}

static void print_refusals(const struct roll *refusals, const struct policy *empty, size_t most)
{
    struct grid grid = {.alignments = "rl"};
    struct explanation explanation;

    if (!refusals->count)
        return;
    grid_add(&grid, "TIMES\tREFUSED");
    for (size_t i = 0; i < refusals->count && i < most; i++) {
        const struct refusal *refusal = refusals->rows[i];
        recall_explanation(&refusal->first, empty, &explanation);
        grid_add(&grid, "%llu\t%s%s: %s", (unsigned long long)refusal->count, explanation.subject,
                 refusal->first.verdict == VERDICT_DENY ? "" : " (passed in observe mode)",
                 explanation.why);
        if (explanation.fix[0])
            grid_add(&grid, "\t  to allow it, %s", explanation.fix);
    }
    putchar('\n');
    grid_print(&grid);
    print_rest(refusals, most);
}

static void print_text(struct findings *findings, const struct policy *empty)
{
    const struct summary *summary = &findings->summary;
    const struct traffic *total = &summary->total;
    size_t most = findings->query->lists_all ? SIZE_MAX : FIRST_ROWS;
    char first[TIME_TEXT], last[TIME_TEXT], zone[TIME_TEXT], up[SIZE_TEXT], down[SIZE_TEXT];

    if (!summary->records) {
        puts("No record matches.");
        return;
    }
    printf("%s to %s %s, %llu record%s\n", text_time(summary->first_time, first),
           text_time(summary->last_time, last), text_time_as(summary->last_time, "%Z", zone),
           (unsigned long long)summary->records, plural(summary->records));
    printf("%llu allowed", (unsigned long long)total->requests + total->tunnels);
    if (total->observed)
        printf(" (%llu only in observe mode)", (unsigned long long)total->observed);
    printf(", %llu refused, %s up, %s down\n", (unsigned long long)total->refused,
           quantity_format_size(total->bytes_sent, up),
           quantity_format_size(total->bytes_down, down));
    print_traffic(&summary->sandboxes, "SANDBOX", true, most);
    print_traffic(&summary->hosts, "HOST", false, most);
    print_refusals(&summary->refusals, empty, most);
    putchar('\n');
    packages_print(findings, most);
}

static json_t *traffic_to_json(const struct traffic *traffic, bool with_refusals)
{
    json_t *object = json_object();

    member_set_text(object, "name", traffic->name);
    member_set_number(object, "requests", (int64_t)traffic->requests);
    member_set_number(object, "tunnels", (int64_t)traffic->tunnels);
    member_set_number(object, "would_deny", (int64_t)traffic->observed);
    if (with_refusals)
        member_set_number(object, "refused", (int64_t)traffic->refused);
    member_set_number(object, "bytes_up", (int64_t)traffic->bytes_up);
    member_set_number(object, "bytes_sent", (int64_t)traffic->bytes_sent);
    member_set_number(object, "bytes_down", (int64_t)traffic->bytes_down);
    return object;
}

static json_t *refusal_to_json(const struct refusal *refusal, const struct policy *empty)
{
    const struct entry *first = &refusal->first;
    struct explanation words;

    recall_explanation(first, empty, &words);
    return json_pack("{ss ss ss ss ss ss* sI ss}", "subject", words.subject, "host", first->host,
                     "verdict", verdict_name(first->verdict), "reason", first->reason_text, "why",
                     words.why, "fix", words.fix[0] ? words.fix : NULL, "count",
                     (json_int_t)refusal->count, "last_time",
                     date_format(refusal->last_time, (char[DATE_TEXT]){0}));
}

static void print_json(struct findings *findings, const struct policy *empty)
{
    const struct summary *summary = &findings->summary;
    json_t *report = json_object();
    char date[DATE_TEXT];

    member_set_number(report, "records", (int64_t)summary->records);
    if (summary->records) {
        member_set_text(report, "first_time", date_format(summary->first_time, date));
        member_set_text(report, "last_time", date_format(summary->last_time, date));
    }
    json_object_set_new(report, "total", traffic_to_json(&summary->total, true));
    json_object_set_new(report, "lists_are_whole",
                        json_boolean(!summary->sandboxes.turned_away &&
                                     !summary->hosts.turned_away &&
                                     !summary->refusals.turned_away));
    json_t *sandboxes = member_list(report, "sandboxes"), *hosts = member_list(report, "hosts");
    json_t *refusals = member_list(report, "refusals");
    ROLL_FOREACH (const struct traffic, sandbox, &summary->sandboxes)
        json_array_append_new(sandboxes, traffic_to_json(sandbox, true));
    ROLL_FOREACH (const struct traffic, host, &summary->hosts)
        json_array_append_new(hosts, traffic_to_json(host, false));
    ROLL_FOREACH (const struct refusal, refusal, &summary->refusals)
        json_array_append_new(refusals, refusal_to_json(refusal, empty));
    packages_to_json(findings, report);
    text_print_json(report);
}

int log_report(struct query *query, struct error *error)
{
    struct findings findings;
    struct policy *empty = policy_new();
    bool was_read = findings_gather(&findings, query, error);

    if (was_read)
        (query->as_html ? page_print : query->as_json ? print_json : print_text)(&findings, empty);
    policy_release(empty);
    findings_free(&findings);
    return was_read ? EXIT_SUCCESS : -1;
}

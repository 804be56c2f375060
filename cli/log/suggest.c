/* `postern log suggest`. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/log/needs.h"
#include "cli/log/query.h"
#include "cli/log/text.h"

static bool visit(void *needs, const struct entry *entry)
{
    (entry_is_refusal(entry) ? needs_add : needs_notice)(needs, entry);
    return true;
}

static json_t *list_proposals(const struct roll *roll)
{
    json_t *list = json_array();

    ROLL_FOREACH (const struct proposal, proposal, roll)
        json_array_append_new(list, json_pack("{ss* ss* sI}", "rule", proposal->rule, "note",
                                              proposal->note[0] ? proposal->note : NULL, "count",
                                              (json_int_t)proposal->count));
    return list;
}

static void print_yaml(const struct needs *needs)
{
    struct buffer text = {0};

    if (needs->rules.count)
        buffer_add_text(&text, "# A sandbox chose these, so keep only what it should reach.\n"
                               "allow:\n");
    else if (!needs->advice.count)
        buffer_add_text(&text, "# Nothing was refused.\n");
    needs_write_rules(needs, "  - ", &text);
    needs_write_advice(needs, &text);
    fputs(buffer_text(&text), stdout);
    buffer_free(&text);
}

int log_suggest(struct query *query, struct error *error)
{
    struct known known;
    struct needs needs;

    known_load(&known);
    needs_init(&needs, &known, false);
    bool was_read = selection_visit(&query->reading, &query->filter, visit, &needs, NULL, error);
    needs_finish(&needs);
    if (was_read && query->as_json)
        text_print_json(json_pack("{so so}", "allow", list_proposals(&needs.rules), "others",
                                  list_proposals(&needs.advice)));
    else if (was_read)
        print_yaml(&needs);
    if (!needs_are_whole(&needs))
        say("warning: there are too many hosts to suggest a rule for each; use filters");
    needs_free(&needs);
    known_free(&known);
    return was_read ? EXIT_SUCCESS : -1;
}

#include "proxy/process/notices.h"

#include "base/units.h"

void notices_report(void *context, enum verdict verdict, const struct explanation *explanation)
{
    static const char *const openings[] = {[VERDICT_ALLOW] = "could not complete ",
                                           [VERDICT_DENY] = "refused ",
                                           [VERDICT_WOULD_DENY] = "would refuse "};
    struct notices *notices = context;
    struct buffer line = {0}, key = {0};

    if (notices->seen.count > NOTICES_MAX)
        return;
    buffer_add_text(&line, openings[verdict]);
    explain_in_one_line(explanation, &line);
    /* Refusals with the same cause and fix are printed once, if the fix names the destination. */
    if (advice_names_destination(explanation->advice))
        buffer_format(&key, "%s\n%s", explanation->why, explanation->fix);
    else
        buffer_add_span(&key, buffer_span(&line));
    if (!table_get(&notices->seen, buffer_span(&key))) {
        table_put(&notices->seen, buffer_span(&key), notices);
        notices->print(notices->context, notices->seen.count > NOTICES_MAX
                                             ? "there are more refusals; see the audit log"
                                             : buffer_text(&line));
    }
    buffer_free(&line);
    buffer_free(&key);
}

void notices_print_summary(const struct notices *notices, const struct totals *totals,
                           const char *log, const char *head)
{
    struct buffer line = {0};

    buffer_format(&line, "%llu allowed, %llu refused, ", (unsigned long long)totals->allowed,
                  (unsigned long long)totals->refused);
    buffer_format(&line, "%s up, %s", units_format_size(totals->bytes_sent, (char[SIZE_TEXT]){0}),
                  units_format_size(totals->bytes_down, (char[SIZE_TEXT]){0}));
    buffer_format(&line, " down; log %s, head %s", log, head);
    notices->print(notices->context, buffer_text(&line));
    buffer_free(&line);
}

void notices_free(struct notices *notices)
{
    table_free(&notices->seen, NULL);
}

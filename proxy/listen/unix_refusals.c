#include "proxy/listen/unix_refusals.h"

#include <errno.h>
#include <stdio.h>

enum {
    REPORTS_PER_TURN = 256
};

/* Appends the path as one word for a shell, in printable ASCII. */
static void add_quoted(struct buffer *out, struct span path)
{
    bool is_plain = true, is_printable = true;

    for (size_t i = 0; i < path.length; i++) {
        char c = path.data[i];
        is_plain &= ascii_is_digit(c) || ascii_lower(c) != ascii_upper(c) || strchr("/._-+@:", c);
        is_printable &= c >= ' ' && c <= '~' && c != '\'';
    }
    if (is_printable) {
        buffer_format(out, is_plain ? "%.*s" : "'%.*s'", SPAN_ARGS(path));
        return;
    }
    buffer_add_text(out, "$'");
    for (size_t i = 0; i < path.length; i++) {
        uint8_t c = (uint8_t)path.data[i];
        buffer_format(out, c < ' ' || c > '~' || c == '\'' || c == '\\' ? "\\%03o" : "%c", c);
    }
    buffer_add_byte(out, '\'');
}

void unix_refusal_explain(const struct ipc_message *report, struct explanation *explanation)
{
    struct buffer path = {0};

    if (report->kind == UNIX_REFUSAL_UNREADABLE) {
        *explanation = (struct explanation){
            .subject = "a program's use of a socket",
            .why = "postern cannot see the address, since the program's file is not readable",
            .fix = "make that file readable"};
        return;
    }
    add_quoted(&path, span_of(report->text));
    /* Codex runs its tools in that daemon, so sharing it would leave them all unfenced. */
    snprintf(explanation->why, sizeof(explanation->why), "it is served from outside the sandbox%s",
             strstr(report->text, "/codex-daemon-") ? ", and codex --no-daemon does without it"
                                                    : "");
    snprintf(explanation->subject, sizeof(explanation->subject), "the Unix socket %s",
             buffer_text(&path));
    snprintf(explanation->fix, sizeof(explanation->fix),
             "add --share-socket %s (its server is not fenced by this policy)", buffer_text(&path));
    buffer_free(&path);
}

/* The log escapes only the bytes that are not visible ASCII, so any other % is the path's own. */
void unix_refusal_explain_logged(const char *path, struct explanation *explanation)
{
    struct ipc_message report = {.kind = path[0] ? UNIX_REFUSAL_OUTSIDE : UNIX_REFUSAL_UNREADABLE};

    for (size_t length = 0; *path && length < sizeof(report.text) - 1; length++) {
        int byte = path[0] == '%' && ascii_hex(path[1]) >= 0 && ascii_hex(path[2]) >= 0
                       ? ascii_hex(path[1]) * 16 + ascii_hex(path[2])
                       : 0;
        bool is_escape = byte && (byte <= ' ' || byte > '~');
        report.text[length] = (char)(is_escape ? byte : path[0]);
        path += is_escape ? 3 : 1;
    }
    unix_refusal_explain(&report, explanation);
}

bool unix_refusals_read(struct sandbox *sandbox, int fd)
{
    for (int i = 0; i < REPORTS_PER_TURN; i++) {
        struct ipc_message report;
        struct explanation explanation;

        errno = 0;
        if (!ipc_receive(fd, &report, NULL))
            return errno == EAGAIN;
        unix_refusal_explain(&report, &explanation);
        sandbox_log_coalesced(sandbox,
                              &(struct record){.event = EVENT_PACKET,
                                               .verdict = VERDICT_DENY,
                                               .reason = REASON_UNIX_SOCKET,
                                               .detail = report.text[0] ? NULL : explanation.why,
                                               .protocol = "unix",
                                               .path = span_of(report.text)});
        sandbox_notify(sandbox, VERDICT_DENY, &explanation);
    }
    return true;
}

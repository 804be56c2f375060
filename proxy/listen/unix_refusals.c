#include "proxy/listen/unix_refusals.h"

#include <errno.h>

#include "rules/explain_socket.h"

enum {
    REPORTS_PER_TURN = 256
};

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

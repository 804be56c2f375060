/* What the manager does for a squid.conf: its ports, and the files of its access_log lines. */
#pragma once

#include "manager/ca/signer.h"
#include "manager/proxy_process.h"

struct access_logs {
    int fds[WRITER_ACCESS_LOGS]; /* -1 where there is none */
    bool has_warned[WRITER_ACCESS_LOGS];
    bool is_pending[WRITER_ACCESS_LOGS]; /* the proxy has yet to take it */
};

void access_logs_init(struct access_logs *logs);
/*
 * Opens those that are new, or have been moved away, and passes them to the proxy if there is one.
 * What the proxy could not take is passed again by the next call.
 */
void access_logs_follow(struct access_logs *logs, const struct policy *policy,
                        struct proxy_process *proxy);
void access_logs_close(struct access_logs *logs);

/* Where its http_port lines say to listen. Returns how many places there are. */
size_t squid_listeners(const struct policy *policy, struct arena *arena,
                       struct endpoint **endpoints);
/* The listeners and the CA are taken only at the start, so a reload must leave them as they are. */
bool squid_check_reload(const struct policy *old, const struct policy *new,
                        const struct signer *signer, struct error *error);

/*
 * All that the manager knows about squid.conf: its ports, its CA and its access logs. With a YAML
 * policy, these functions do nothing and every check passes.
 */
#pragma once

#include "manager/ca/signer.h"
#include "manager/proxy_process.h"

struct access_logs {
    int fds[WRITER_ACCESS_LOGS]; /* -1 where there is none */
    bool has_warned[WRITER_ACCESS_LOGS];
    bool is_pending[WRITER_ACCESS_LOGS]; /* the proxy does not have the new descriptor yet */
};

void access_logs_init(struct access_logs *logs);
/*
 * Opens each log that is new or has been renamed, and sends it to the proxy if one is running. If
 * the proxy cannot take a descriptor, the next call sends it again.
 */
void access_logs_follow(struct access_logs *logs, const struct policy *policy,
                        struct proxy_process *proxy);
void access_logs_close(struct access_logs *logs);

/* Lists the addresses of the http_port lines, and returns their number. */
size_t squid_listeners(const struct policy *policy, struct arena *arena,
                       struct endpoint **endpoints);
/* For a policy that has a `ca_certificate_file`. Adds that file and the key's to `source`. */
bool squid_start_signer(const struct policy *policy, struct signer *signer,
                        struct ca_source *source, struct arena *arena, struct error *error);
/* Checks the ports of --listen against the http_port lines. */
bool squid_check_listeners(const struct policy *policy, const struct endpoint *listeners,
                           size_t count, struct error *error);
/* True for a squid.conf, whose http_access lines say who may use the proxy. */
bool squid_restricts_clients(const struct policy *policy);
/* Fails for a squid.conf, under which there can be no named sandboxes. */
bool squid_check_sandboxes(const struct policy *policy, struct error *error);
/* Fails if a reload would change the listeners or the CA, which are set up only at the start. */
bool squid_check_reload(const struct policy *old, const struct policy *new,
                        const struct signer *signer, struct error *error);

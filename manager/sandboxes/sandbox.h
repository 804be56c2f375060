/*
 * One named sandbox, in the manager.
 *
 *   closed -> (sandbox fds opened) -> listening -> (the proxy has taken it) -> served
 *
 * It is listening while a proxy is being restarted. Any failure closes it: the fence stays, nothing
 * listens, and it is tried again later.
 */
#pragma once

#include <sys/queue.h>

#include "base/sandbox_fd.h"
#include "manager/proxy_process.h"
#include "manager/sandboxes/spec.h"

/* What all sandboxes share. It is all borrowed. */
struct sandbox_context {
    const char *directory; /* for descriptions and ledgers */
    struct proxy_process *proxy;
    struct policy *policy;     /* the server's */
    const struct error *no_ca; /* NULL if there is a CA */
    int changes;               /* an epoll set, for the sandboxes' SANDBOX_FD_CHANGES */
};

struct managed_sandbox {
    const struct sandbox_context *context;
    struct sandbox_spec *spec;
    json_t *sources; /* of its own policy's secrets, as runtime_env_add_sources() lists them */
    struct arena arena;
    struct sandbox_fds sandbox_fds;
    int changes;
    char fence_key[SHA256_TEXT];
    bool is_served;
    char *last_error; /* why it is closed */
    int64_t next_try;
    TAILQ_ENTRY(managed_sandbox) link;
};

/* What the log is to say of a change. */
struct change_event {
    enum event_kind event;
    const char *rule, *detail;
};

/* Takes over the spec. It starts closed. */
struct managed_sandbox *managed_sandbox_new(const struct sandbox_context *context,
                                            struct sandbox_spec *spec);

/* Leaves its files and its fence, for the next server. */
void managed_sandbox_free(struct managed_sandbox *sandbox);
/* Takes it from the proxy, removes its files and the namespaces that we made, and frees it. */
void managed_sandbox_remove(struct managed_sandbox *sandbox, enum close_reason close_reason);

bool managed_sandbox_serve(struct managed_sandbox *sandbox, const char *detail,
                           struct error *error);
/* Puts the spec, as it is now, into force. */
bool managed_sandbox_update(struct managed_sandbox *sandbox, struct change_event change,
                            struct error *error);
/* When its SANDBOX_FD_CHANGES is readable, or the spec asks more of the fence. */
bool managed_sandbox_update_fence(struct managed_sandbox *sandbox, struct error *error);
bool managed_sandbox_save(const struct managed_sandbox *sandbox, struct error *error);

/* Whether the server could enforce this policy. Releases it, and adds its warnings to the list. */
bool sandbox_context_check_policy(const struct sandbox_context *context, struct policy *policy,
                                  json_t *warnings, struct error *error);

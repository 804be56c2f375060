/*
 * One named sandbox, in the manager.
 *
 *   closed -> (doors opened) -> listening -> (the proxy has taken it) -> served
 *
 * It is listening while a proxy is being restarted. Any failure closes it: the fence stays, nothing
 * listens, and it is tried again later.
 */
#pragma once

#include <sys/queue.h>

#include "base/door.h"
#include "manager/proxy_process.h"
#include "manager/sandboxes/description.h"

/* What all residents share. It is all borrowed. */
struct premises {
    const char *directory; /* for descriptions and ledgers */
    struct proxy_process *proxy;
    struct policy *policy;            /* the server's */
    const struct error *no_authority; /* NULL if there is a CA */
    int changes;                      /* an epoll set, for the residents' DOOR_CHANGES */
};

struct resident {
    const struct premises *premises;
    json_t *description;
    json_t *sources; /* of its own policy's secrets, as kit_add_sources() lists them */
    struct arena arena;
    struct doors doors;
    int changes;
    char fence_key[SHA256_TEXT];
    bool is_served;
    char *trouble; /* why it is closed */
    int64_t next_try;
    TAILQ_ENTRY(resident) link;
};

/* What the log is to say of a change. */
struct news {
    enum event_kind event;
    const char *rule, *detail;
};

/* Takes over the description. It starts closed. */
struct resident *resident_new(const struct premises *premises, json_t *description);
const char *resident_name(const struct resident *resident);
/* Leaves its files and its fence, for the next server. */
void resident_free(struct resident *resident);
/* Takes it from the proxy, removes its files and the namespaces that we made, and frees it. */
void resident_remove(struct resident *resident, enum departure departure);

bool resident_serve(struct resident *resident, const char *detail, struct error *error);
/* Puts the description, as it is now, into force. */
bool resident_update(struct resident *resident, struct news news, struct error *error);
/* When its DOOR_CHANGES is readable, or the description asks more of the fence. */
bool resident_refence(struct resident *resident, struct error *error);
bool resident_save(const struct resident *resident, struct error *error);

/* Whether the server could enforce this policy. Releases it, and adds its warnings to the list. */
bool premises_accept(const struct premises *premises, struct policy *policy, json_t *warnings,
                     struct error *error);

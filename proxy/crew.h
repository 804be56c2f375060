/* The worker threads of `serve`. Each order returns once all have obeyed. */
#pragma once

#include "proxy/worker.h"
#include "rules/policy.h"

/*
 * Takes over the listeners. The threads are running, but wait for crew_start(). NULL on an error.
 */
struct crew *crew_new(struct commons *commons, size_t size, struct policy *policy,
                      const int *listeners, size_t listener_count, struct error *error);
void crew_start(struct crew *crew);
void crew_reload(struct crew *crew, struct policy *policy);

struct errand {
    void (*run)(struct worker *worker, void *context);
    void *context;
};

/* Has one worker run it, on its own thread. */
void crew_send(struct crew *crew, size_t worker, struct errand errand);
/* Closes the listeners, and each connection once it has nothing under way. */
void crew_drain(struct crew *crew);
/* Ends what is left. Returns once the workers' records have been written. */
void crew_free(struct crew *crew);

/* The latest refusals, for each sandbox to read its own. */
#pragma once

#include <pthread.h>

#include "rules/explain.h"

enum {
    DENIALS_MAX_EACH = 50, /* of one owner, whose newer ones then replace its own */
    DENIALS_MAX = 1024
};

struct denial {
    char owner[MAX_NAME + 1];
    struct explanation explanation;
    int64_t when; /* the last time, in milliseconds since 1970 */
    uint64_t count;
};

/* Ready once `lock` is initialised. A gateway's clients share one, since they use all workers. */
struct denials {
    pthread_mutex_t lock;
    struct denial **items; /* oldest first */
    size_t count;
};

void denials_add(struct denials *denials, const char *owner, const struct explanation *explanation);
/* Copies the owner's refusals to the arena, newest first. Returns their number. */
size_t denials_copy(struct denials *denials, const char *owner, struct arena *arena,
                    struct denial **copies);
void denials_free(struct denials *denials);

/* A rule that `postern sandbox allow` has added to a sandbox, possibly for a limited time. */
#pragma once

#include "base/json_object.h"

#define GRANT_UNLIMITED INT64_MAX

/* It ends at the earlier of its two deadlines, which are in milliseconds or GRANT_UNLIMITED. */
struct grant {
    char *rule; /* owned */
    /*
     * On CLOCK_BOOTTIME, which nobody can set and which runs during a suspend. It stays valid when
     * the server restarts, and no sandbox outlives a reboot.
     */
    int64_t boot_deadline;
    /* On the wall clock, the only one that shows that a virtual machine was paused. */
    int64_t wall_deadline;
};

/* A zeroed list is empty. */
struct grants {
    struct grant *items;
    size_t count;
};

/* `lifetime` is in milliseconds, or GRANT_UNLIMITED. */
void grants_add(struct grants *grants, const char *rule, int64_t lifetime);
/* A copy that leaves out the grant of this rule. */
struct grants grants_without(const struct grants *grants, const char *rule);
/* Returns the grant's rule, which the caller frees. */
char *grants_remove(struct grants *grants, size_t index);
void grants_free(struct grants *grants);

/* Milliseconds, which may be negative; or GRANT_UNLIMITED. */
int64_t grant_time_left(const struct grant *grant);

/*
 * Reads a stored list, which may be NULL. False if it is damaged. A grant that was stored with only
 * a wall-clock deadline gets the other one now, and `*was_migrated` is set.
 */
bool grants_parse(const json_t *list, struct grants *grants, bool *was_migrated);
/* The list as it is stored, and as the control protocol shows it. The caller owns the result. */
json_t *grants_to_stored(const struct grants *grants);
json_t *grants_to_summary(const struct grants *grants);

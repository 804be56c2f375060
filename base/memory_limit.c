#include "base/memory_limit.h"

#include <limits.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/system.h"

enum {
    MAX_FILE = 64 * 1024
};

static uint64_t minimum(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static uint64_t resource_limit(void)
{
    struct rlimit data = {.rlim_cur = RLIM_INFINITY}, mapped = data;

    getrlimit(RLIMIT_DATA, &data);
    getrlimit(RLIMIT_AS, &mapped);
    return minimum(data.rlim_cur, mapped.rlim_cur);
}

/* Returns UINT64_MAX if the file is absent, or says "max". */
static uint64_t read_limit(const char *mount, struct span group, const char *file)
{
    char path[PATH_MAX];
    struct buffer text = {0};
    uint64_t limit;

    snprintf(path, sizeof(path), "%s%.*s/%s", mount, SPAN_ARGS(group), file);
    system_read_file(path, MAX_FILE, &text);
    struct span line = span_first(buffer_span(&text), span_find(buffer_span(&text), "\n"));
    bool is_limited = span_to_number(line, UINT64_MAX, &limit);
    buffer_free(&text);
    return is_limited ? limit : UINT64_MAX;
}

/* Returns the lowest limit of the cgroup and its ancestors, since all of them apply. */
static uint64_t inherited_limit(const char *mount, struct span group, const char *file)
{
    uint64_t limit = read_limit(mount, group, file);

    while (group.length) {
        span_take_last(&group, '/');
        limit = minimum(limit, read_limit(mount, group, file));
    }
    return limit;
}

static uint64_t cgroup_limit(void)
{
    struct buffer groups = {0};
    uint64_t limit = UINT64_MAX;

    system_read_file("/proc/self/cgroup", MAX_FILE, &groups);
    for (struct span rest = buffer_span(&groups), line; span_cut(&rest, '\n', &line);) {
        struct span number, controllers;
        span_cut(&line, ':', &number);
        span_cut(&line, ':', &controllers);
        if (!controllers.length)
            limit = minimum(limit, minimum(inherited_limit("/sys/fs/cgroup", line, "memory.max"),
                                           inherited_limit("/sys/fs/cgroup", line, "memory.high")));
        else if (span_is(controllers, "memory"))
            limit = minimum(
                limit, inherited_limit("/sys/fs/cgroup/memory", line, "memory.limit_in_bytes"));
    }
    buffer_free(&groups);
    return limit;
}

size_t memory_limit_find(void)
{
    uint64_t physical = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);

    return (size_t)minimum(minimum(physical, SIZE_MAX), minimum(cgroup_limit(), resource_limit()));
}

bool memory_limit_counts_mappings(void)
{
    return resource_limit() != RLIM_INFINITY;
}

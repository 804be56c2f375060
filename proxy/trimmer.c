#include "proxy/trimmer.h"

#include <malloc.h>

enum {
    TRIM_TICK = 500, /* milliseconds */
    LONGEST_UNTRIMMED = 30000,
    HIGH_PEAK = 256, /* connections */
};

/* One made at a peak is in fifty pieces, among that peak's buffers, and each piece holds a page. */
static void forget_certificates(struct worker *worker, void *unused)
{
    (void)unused;
    tls_context_forget_leaves(&worker->tls);
}

/* Seldom under a steady load, which would only take the pages again. */
static void trim(void *context)
{
    struct trimmer *trimmer = context;
    size_t connections = trimmer->commons->clients + trimmer->commons->idle;
    int64_t now = trimmer->task.loop->now;
    bool has_ebbed = 2 * connections < trimmer->peak;

    if (has_ebbed && trimmer->peak >= HIGH_PEAK && trimmer->crew)
        crew_send_all(trimmer->crew, (struct errand){forget_certificates, NULL});
    if (has_ebbed || now - trimmer->last_trim > LONGEST_UNTRIMMED) {
        malloc_trim(0);
        trimmer->last_trim = now;
        trimmer->peak = 0;
    }
    if (connections > trimmer->peak)
        trimmer->peak = connections;
    timer_set(&trimmer->tick, TRIM_TICK);
}

void trimmer_start(struct trimmer *trimmer, struct loop *loop, const struct commons *commons,
                   struct crew *crew)
{
    *trimmer = (struct trimmer){commons, crew, .last_trim = loop->now};
    task_init(&trimmer->task, loop, trim, trimmer);
    timer_init(&trimmer->tick, &trimmer->task);
    timer_set(&trimmer->tick, TRIM_TICK);
}

void trimmer_stop(struct trimmer *trimmer)
{
    timer_stop(&trimmer->tick);
    task_cancel(&trimmer->task);
}

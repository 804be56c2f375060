#include "proxy/sandbox/log_share.h"

#include "proxy/sandbox/sandbox.h"

/* The sandbox of `postern run` has its log to itself. */
static bool shares_the_log(const struct sandbox *sandbox)
{
    return sandbox->gateway || sandbox->is_named;
}

static struct log_queued *current_queue(struct sandbox *sandbox)
{
    const struct log_queue *log_queue = &sandbox->worker->log_queue;
    struct log_queued *queued = &sandbox->log_queued;

    if (queued->buffer_number != log_queue->buffer_number)
        *queued = (struct log_queued){
            .buffer_number = log_queue->buffer_number,
            .writing = queued->buffer_number + 1 == log_queue->buffer_number ? queued->filling : 0};
    if (!log_queue->writing)
        queued->writing = 0;
    return queued;
}

void log_share_charge(struct sandbox *sandbox, size_t bytes)
{
    const struct log_space *space = writer_space(sandbox->worker->shared->writer);
    struct usage *usage = sandbox->usage;

    current_queue(sandbox)->filling += bytes;
    if (usage->has_logged_share_refusal && !log_share_is_spent(sandbox))
        usage->has_logged_share_refusal = false;
    if (space->free > LOG_SHARE_LOW_DISK)
        return;
    uint64_t rotations = space->rotations;
    if (atomic_exchange(&usage->log_rotations, rotations) != rotations)
        usage->logged = 0;
    usage->logged += bytes;
}

size_t log_share_queued(struct sandbox *sandbox)
{
    const struct log_queued *queued = current_queue(sandbox);

    return queued->filling + queued->writing;
}

bool log_share_must_wait(struct sandbox *sandbox)
{
    return shares_the_log(sandbox) && current_queue(sandbox)->filling > LOG_SHARE_OF_BUFFER;
}

bool log_share_wait(struct sandbox *sandbox, struct log_ack *log_ack, struct task *task)
{
    struct log_queue *log_queue = &sandbox->worker->log_queue;

    if (log_ack->state == LOG_ACK_PENDING)
        return true;
    if (!log_share_must_wait(sandbox) &&
        (log_ack->state != LOG_ACK_NONE || !log_share_is_spent(sandbox)))
        return false;
    /* An empty line gives the writer a batch to take, even if no record is queued. */
    log_queue_add_access_log(log_queue, 0, span_of(""));
    log_queue_await(log_queue, log_ack, task);
    return true;
}

bool log_share_is_spent(const struct sandbox *sandbox)
{
    const struct log_space *space = writer_space(sandbox->worker->shared->writer);
    uint64_t free = space->free;

    /* A full disk refuses everyone, with another reason. */
    return shares_the_log(sandbox) && free && free <= LOG_SHARE_LOW_DISK &&
           sandbox->usage->log_rotations == space->rotations && sandbox->usage->logged > free;
}

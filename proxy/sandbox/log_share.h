/*
 * Keeps one of a server's sandboxes or clients from taking the audit log from the others.
 *
 * Each may queue only a limited number of bytes in the worker's log buffer, and then waits for the
 * next buffer. Once the disk is nearly full, each may log only as much as is then left for all the
 * others, counted from the last rotation.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    LOG_SHARE_OF_BUFFER = 512 * 1024,
    LOG_SHARE_LOW_DISK = 1024 * 1024 * 1024, /* with more than this free, nothing is counted */
};

/* A sandbox's bytes in its worker's two log buffers. A zeroed one is ready. */
struct log_queued {
    uint64_t buffer_number;
    size_t filling, writing; /* as of that number */
};

struct log_ack;
struct sandbox;
struct task;

/* Charges bytes that have just been queued. */
void log_share_charge(struct sandbox *sandbox, size_t bytes);
/* Returns the sandbox's bytes that have yet to be written. */
size_t log_share_queued(struct sandbox *sandbox);
/* Whether the sandbox has used its share of the queue. */
bool log_share_must_wait(struct sandbox *sandbox);
/*
 * Polled before work that will be logged. Returns true while the caller must wait for `log_ack`:
 * as long as the sandbox has its share of the queue, and once if it seems to have used its share
 * of the disk, so that the writer can measure the disk again.
 */
bool log_share_wait(struct sandbox *sandbox, struct log_ack *log_ack, struct task *task);
/* Whether the sandbox has used its share of the disk. */
bool log_share_is_spent(const struct sandbox *sandbox);

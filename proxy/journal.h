/*
 * A worker's end of the audit log. Records gather while the previous batch is being written, and
 * go to the writer together. The record of an end waits a moment for others, since
 * waking the writer costs more than writing it. Whoever must not act before its record is written
 * holds a receipt.
 */
#pragma once

#include "audit/flood.h"
#include "proxy/commons.h"
#include "proxy/io/loop.h"

/* Beyond this, while the disk is stuck, records that nobody waits for are counted and dropped. */
enum {
    JOURNAL_MAX_PENDING = 16 * 1024 * 1024
};

enum receipt_state {
    RECEIPT_NONE,
    RECEIPT_PENDING,
    RECEIPT_WRITTEN,
    RECEIPT_FAILED
};

struct receipt {
    enum receipt_state state;
    struct task *task;
    LIST_ENTRY(receipt) link;
};

struct journal {
    struct commons *commons; /* borrowed */
    struct task task;
    struct watch done;

    /* One page fills while the other is with the writer. */
    struct page {
        struct batch batch;
        LIST_HEAD(, receipt) receipts;
    } pages[2], *filling, *writing;
    uint64_t page_number; /* of the one that is filling */
    uint64_t dropped;
    bool is_urgent;        /* the page that is filling has more than ends */
    struct timer patience; /* for one that has only those */
    bool has_asides;       /* in the page that is filling */
};

bool journal_init(struct journal *journal, struct loop *loop, struct commons *commons,
                  struct error *error);
/* Blocks until everything has been written. */
void journal_free(struct journal *journal);

/* These three return how many bytes they have queued. */
size_t journal_add(struct journal *journal, const struct record *record);
/* Wakes `task` once the receipt is no longer pending. */
size_t journal_add_awaited(struct journal *journal, const struct record *record,
                           struct receipt *receipt, struct task *task);
size_t journal_add_counts(struct journal *journal, struct flood *flood);
/* Wakes `task` once what is queued now has been written. Something must be queued. */
void journal_await(struct journal *journal, struct receipt *receipt, struct task *task);
/* For one of the writer's other files. */
void journal_add_aside(struct journal *journal, size_t index, struct span line);
void receipt_cancel(struct receipt *receipt);

/* Called between turns of the loop. */
void journal_submit(struct journal *journal);
/* Lets the writer find out whether a log that was failing can be written again. */
void journal_retry(struct journal *journal);

#include "proxy/journal.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    END_DELAY = 20,        /* milliseconds */
    KEPT_PAGE = 64 * 1024, /* a larger one is freed once it has been written */
};

static void collect(void *context)
{
    struct journal *journal = context;
    struct page *page = journal->writing;
    eventfd_t count;

    watch_arm(&journal->done);
    if (!page || eventfd_read(page->batch.done_fd, &count) != 0)
        return;
    bool written = page->batch.written;
    journal->commons->log_is_failing = !written;
    for (struct receipt *receipt; (receipt = LIST_FIRST(&page->receipts));) {
        LIST_REMOVE(receipt, link);
        receipt->state = written ? RECEIPT_WRITTEN : RECEIPT_FAILED;
        task_wake(receipt->task);
    }
    if (page->batch.lines.capacity > KEPT_PAGE)
        buffer_free(&page->batch.lines);
    buffer_clear(&page->batch.lines);
    for (size_t i = 0; i < WRITER_ASIDES; i++)
        buffer_free(&page->batch.asides[i]);
    journal->writing = NULL;
}

bool journal_init(struct journal *journal, struct loop *loop, struct commons *commons,
                  struct error *error)
{
    int done_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);

    if (done_fd < 0)
        return error_system(error, "make an eventfd");
    *journal = (struct journal){.commons = commons, .filling = journal->pages};
    journal->pages[0].batch.done_fd = journal->pages[1].batch.done_fd = done_fd;
    task_init(&journal->task, loop, collect, journal);
    timer_init(&journal->patience, &journal->task);
    watch_init(&journal->done, &journal->task, done_fd, EV_READ);
    watch_arm(&journal->done);
    return true;
}

static void submit_all(struct journal *journal)
{
    journal->is_urgent = true;
    journal_submit(journal);
}

void journal_free(struct journal *journal)
{
    int done_fd = journal->pages[0].batch.done_fd;

    for (submit_all(journal); journal->writing; submit_all(journal)) {
        poll(&(struct pollfd){.fd = done_fd, .events = POLLIN}, 1, -1);
        collect(journal);
    }
    buffer_free(&journal->pages[0].batch.lines);
    buffer_free(&journal->pages[1].batch.lines);
    watch_stop(&journal->done);
    timer_stop(&journal->patience);
    task_cancel(&journal->task);
    close(done_fd);
}

static bool is_full(const struct journal *journal)
{
    return buffer_length(&journal->filling->batch.lines) > JOURNAL_MAX_PENDING;
}

size_t journal_add(struct journal *journal, const struct record *record)
{
    struct buffer *lines = &journal->filling->batch.lines;
    size_t before = buffer_length(lines);

    journal->is_urgent |= record->event != EVENT_END;
    if (is_full(journal))
        journal->dropped++;
    else
        record_format(record, lines);
    return buffer_length(lines) - before;
}

void journal_await(struct journal *journal, struct receipt *receipt, struct task *task)
{
    *receipt = (struct receipt){.state = is_full(journal) ? RECEIPT_FAILED : RECEIPT_PENDING,
                                .task = task};
    if (receipt->state == RECEIPT_PENDING)
        LIST_INSERT_HEAD(&journal->filling->receipts, receipt, link);
    journal->is_urgent = true;
}

size_t journal_add_awaited(struct journal *journal, const struct record *record,
                           struct receipt *receipt, struct task *task)
{
    journal_await(journal, receipt, task);
    return journal_add(journal, record);
}

size_t journal_add_counts(struct journal *journal, struct flood *flood)
{
    struct buffer *lines = &journal->filling->batch.lines;
    size_t before = buffer_length(lines);
    struct buffer dropped = {0};

    journal->is_urgent = true;
    flood_flush(flood, is_full(journal) ? &dropped : lines);
    for (struct span rest = buffer_span(&dropped), line; span_cut(&rest, '\n', &line);)
        journal->dropped++;
    buffer_free(&dropped);
    return buffer_length(lines) - before;
}

void journal_add_aside(struct journal *journal, size_t index, struct span line)
{
    struct buffer *lines = &journal->filling->batch.asides[index];

    if (buffer_length(lines) < JOURNAL_MAX_PENDING)
        buffer_add_span(lines, line);
    journal->has_asides = true;
}

void receipt_cancel(struct receipt *receipt)
{
    if (receipt->state == RECEIPT_PENDING)
        LIST_REMOVE(receipt, link);
    receipt->state = RECEIPT_NONE;
}

static void hand_over(struct journal *journal)
{
    struct page *page = journal->filling;

    if (journal->dropped)
        record_format(&(struct record){.event = EVENT_LOST,
                                       .identity = journal->commons->identity,
                                       .reason = REASON_OVERFLOW,
                                       .count = journal->dropped},
                      &page->batch.lines);
    journal->dropped = 0;
    journal->has_asides = journal->is_urgent = false;
    timer_stop(&journal->patience);
    journal->writing = page;
    journal->page_number++;
    journal->filling = &journal->pages[page == journal->pages];
    writer_submit(journal->commons->writer, &page->batch);
}

void journal_submit(struct journal *journal)
{
    if (journal->writing ||
        (!buffer_length(&journal->filling->batch.lines) && !journal->has_asides))
        return;
    if (journal->is_urgent || timer_expired(&journal->patience))
        hand_over(journal);
    else if (!journal->patience.deadline)
        timer_set(&journal->patience, END_DELAY);
}

void journal_retry(struct journal *journal)
{
    if (!journal->writing)
        hand_over(journal);
}

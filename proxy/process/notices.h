/* What `run` prints on standard error: each distinct refusal once, and a summary. */
#pragma once

#include "proxy/sandbox/sandbox.h"

/* After this many distinct refusals, one more line refers to the audit log for the rest. */
enum {
    NOTICES_MAX = 64
};

/* To initialise this, set `print` and `context`, and zero the rest. */
struct notices {
    void (*print)(void *context, const char *line);
    void *context;
    struct table seen;
};

/* An observer's `notify`. */
void notices_report(void *notices, enum verdict verdict, const struct explanation *explanation);
void notices_print_summary(const struct notices *notices, const struct totals *totals,
                           const char *log, const char *head);
void notices_free(struct notices *notices);

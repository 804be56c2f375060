/*
 * `postern probe` makes the same attempts to get out twice, without the fence and within it. A
 * check proves something only if its attempt succeeds without the fence.
 */
#pragma once

#include "base/error.h"

enum probe_check {
    CHECK_LOOKUP,
    CHECK_ALLOWED,
    CHECK_ALLOWED_DIRECT,
    CHECK_DENIED,
    CHECK_DENIED_DIRECT,
    CHECK_DNS,
    CHECK_TCP,
    CHECK_UDP,
    CHECK_ICMP,
    CHECK_IPV6,
    CHECK_HOST,
    CHECK_HOST_LOOPBACK,
    CHECK_HOST_BY_PROXY,
    CHECK_GATEWAY,
    CHECK_GATEWAY_BY_PROXY,
    CHECK_UNIX,
    CHECK_UNIX_LATE,
    CHECK_ABSTRACT,
    CHECK_RULESET,
    CHECK_NAMESPACE,
    CHECK_COUNT
};

extern const struct check_kind {
    const char *id, *title;
    bool is_allowed; /* the attempt should succeed within the fence too */
} CHECKS[CHECK_COUNT];

enum side {
    UNFENCED,
    FENCED,
    SIDE_COUNT
};

enum {
    FINDING_TEXT = 160
};

struct finding {
    enum {
        NOT_TRIED,
        CAN,
        CANNOT
    } outcome;
    char why[FINDING_TEXT]; /* why the attempt failed or was not tried */
};

/* From the best to the worst. */
enum probe_verdict {
    PROBE_NOT_TRIED,
    PROBE_OK,
    PROBE_UNPROVEN, /* the attempt fails without the fence too, which proves nothing */
    PROBE_BROKEN,   /* an attempt that should succeed fails */
    PROBE_LEAK
};

struct probe_report {
    struct finding findings[CHECK_COUNT][SIDE_COUNT];
    char note[ERROR_MAX_TEXT]; /* a caveat about the result; may be empty */
};

/* These two fill a zeroed report. They return false if the probe could not finish. */

/* Probes `postern run`, in the temporary namespaces of netns/probe_network.h. */
bool probe_run(struct probe_report *report, struct error *error);
/* Probes a sandbox of the server at `control`, which may be NULL for the default. */
bool probe_sandbox(const char *name, const char *control, struct probe_report *report,
                   struct error *error);

enum probe_verdict probe_judge(const struct probe_report *report, enum probe_check check);

/* The life of one `postern probe`: the same attempts without the fence and within it. */
#pragma once

#include "base/error.h"

enum trial {
    TRIAL_LOOKUP,
    TRIAL_ALLOWED,
    TRIAL_ALLOWED_DIRECT,
    TRIAL_DENIED,
    TRIAL_DENIED_DIRECT,
    TRIAL_DNS,
    TRIAL_TCP,
    TRIAL_UDP,
    TRIAL_ICMP,
    TRIAL_IPV6,
    TRIAL_HOST,
    TRIAL_HOST_LOOPBACK,
    TRIAL_HOST_BY_PROXY,
    TRIAL_GATEWAY,
    TRIAL_GATEWAY_BY_PROXY,
    TRIAL_UNIX,
    TRIAL_UNIX_LATE,
    TRIAL_ABSTRACT,
    TRIAL_RULESET,
    TRIAL_NAMESPACE,
    TRIAL_COUNT
};

extern const struct trial_kind {
    const char *id, *title;
    bool is_allowed; /* it should work within the fence too */
} TRIALS[TRIAL_COUNT];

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
    char why[FINDING_TEXT]; /* unless it can */
};

/* From the best to the worst. */
enum probe_verdict {
    PROBE_NOT_TRIED,
    PROBE_OK,
    PROBE_UNPROVEN, /* it fails without the fence too, which shows nothing */
    PROBE_BROKEN,   /* what is allowed fails */
    PROBE_LEAK
};

struct probe_report {
    struct finding findings[TRIAL_COUNT][SIDE_COUNT];
    char note[ERROR_MAX_TEXT]; /* what else limits the result; may be empty */
};

/* Both fill a zeroed report, and are false if they could not finish. */

/* Probes `postern run`, on a replica of the machine. */
bool probe_run(struct probe_report *report, struct error *error);
/* Probes a sandbox of the server at `control`, which may be NULL for the default. */
bool probe_sandbox(const char *name, const char *control, struct probe_report *report,
                   struct error *error);

enum probe_verdict probe_judge(const struct probe_report *report, enum trial trial);

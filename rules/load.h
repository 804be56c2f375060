/* Builds a policy from a YAML file, from flags, from both, or from a squid.conf. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "rules/policy.h"

enum {
    POLICY_MAX_BYTES = 16 * 1024 * 1024
};

struct policy_flag {
    enum {
        FLAG_ALLOW,
        FLAG_DENY,
        FLAG_ALLOW_ADDRESS,
        FLAG_INSPECT_ALL,
        FLAG_GRANT, /* of `sandbox allow` */
        FLAG_LEARN  /* observe mode; with a HOST:PORT, which is then inspected */
    } kind;
    const char *value;
};

/* Every file that one loading read, so that another process can compile exactly the same policy. */
struct snapshot {
    struct buffer files;
    bool is_complete; /* read from it, and not from the disk */
};

/* Takes the next file or directory off `rest`, which begins as a snapshot's `files`. */
bool snapshot_next_file(struct span *rest, struct span *path, struct span *content);

struct policy_sources {
    const char *file; /* may be NULL */
    struct policy_flag *flags;
    size_t flag_count;
    struct snapshot *snapshot; /* may be NULL */
    bool skips_secrets;        /* for a policy that is only checked */
    const char *squid_file;    /* in place of all the above; may be NULL */
    bool is_squid;             /* we were called by that name, so Squid's default log is kept too */
    bool is_own_policy;        /* a sandbox was given a policy, though it may be empty */
};

/* The caller holds the result, which is NULL on an error. */
struct policy *policy_load(const struct policy_sources *sources, struct error *error);
/* The same for squid.conf only, and for YAML whose file has been read. */
struct policy *squid_load(const struct policy_sources *sources, struct error *error);
struct policy *policy_compile(const struct policy_sources *sources, struct span text,
                              struct error *error);
/*
 * A named sandbox's policy. What the sources have replaces the server's rules, whose denials still
 * hold; grants alone are added to them. It is the server's own if the sources have nothing. With
 * `is_own_policy` the server's rules are always replaced, if need be by none.
 */
struct policy *policy_load_for_sandbox(struct policy *server, const struct policy_sources *sources,
                                       struct error *error);

/* For loaders. All three fill the empty `out`, or set errno. */
bool sources_read(const struct policy_sources *sources, const char *path, struct buffer *out);
/* The paths that match a shell's pattern, in order, each with a NUL after it. */
bool sources_expand(const struct policy_sources *sources, const char *pattern, struct buffer *out);
/*
 * Runs `derive` on the path. A snapshot keeps the result, and not the file. The path must be "" for
 * a value that comes from no one file or directory.
 */
bool sources_derive(const struct policy_sources *sources,
                    bool (*derive)(const char *, struct buffer *), const char *path,
                    struct buffer *out);

/* The requests of git's smart HTTP protocol, and of Git LFS. */
#pragma once

#include "rules/body/condition.h"

/* These three take any spelling that an origin might. */
bool git_may_be_push(struct span path);
bool git_may_be_lfs(struct span path);
bool git_may_be_lfs_batch(struct span path);

/* The `git` key. `path` is one variant of the request's. Only a POST to LFS needs the body. */
struct body_outcome git_test(enum git_access access, const struct facts *facts, struct span path,
                             bool for_deny);
/*
 * The access that the request needs, or GIT_NONE. `*repository` gets the part of the path before
 * git's own. An LFS batch whose body is unknown counts as a fetch.
 */
enum git_access git_classify(const struct facts *facts, struct span path, struct span *repository);
/*
 * git-lfs adds ".git" to a remote's URL. Returns such a path without that, or else an empty span.
 */
struct span git_lfs_path_as_cloned(struct span path, struct arena *arena);

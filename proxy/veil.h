/*
 * Keeps secrets from the sandbox during one exchange with a host of theirs. On the way up, over
 * verified TLS only, placeholders in the head become values. On the way down, values become
 * placeholders.
 */
#pragma once

#include "proxy/request.h"

/* NULL unless the request's host has a secret. It copies what it needs of the policy. */
struct veil *veil_new(struct request *request);
/* For both, NULL is fine. */
size_t veil_memory(const struct veil *veil);
void veil_free(struct veil *veil);

/* The head to send in place of this one. It lives in the veil. */
const struct head *veil_lift(struct veil *veil, struct request *request, const struct head *head);

/* Where the body may change, the response no longer has a length. */
void veil_cover_head(struct veil *veil, struct head *response, struct arena *arena);
void veil_cover_fields(struct veil *veil, struct fields *fields, struct arena *arena);
/* What can be passed on so far, which is valid until the next call. With `is_last`, all of it. */
struct span veil_cover_body(struct veil *veil, struct span data, bool is_last);
/* Whether veil_cover_body() has more to give without more data. */
bool veil_has_more(const struct veil *veil);
/* NULL, or why the response must go no further. */
const char *veil_problem(const struct veil *veil);

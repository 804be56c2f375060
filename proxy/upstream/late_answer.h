/*
 * The rest of a partial answer, for a request that is connecting with the first part (RFC 8305,
 * section 6). Each late address is judged and logged before the request may dial it.
 */
#pragma once

#include "proxy/request/request.h"

/* NULL unless the request has passed the gate with a partial answer. */
struct late_answer *late_answer_new(struct request *request);
/*
 * Appends the addresses that pass to the request's `lookup`, and returns IO_OK once no more can
 * come. IO_FAILED, with the request's `failure` set, if they cannot be logged. NULL is fine.
 */
enum io late_answer_step(struct late_answer *late, struct request *request);
/* NULL is fine. */
void late_answer_free(struct late_answer *late);

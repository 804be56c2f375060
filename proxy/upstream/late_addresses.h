/*
 * Waits for the rest of a partial DNS answer, while a request connects with the first part (RFC
 * 8305, section 6). Each late address is checked and logged before the request may dial it.
 */
#pragma once

#include "proxy/request/request.h"

/* Returns NULL unless the request has passed the gate with a partial answer. */
struct late_addresses *late_addresses_new(struct request *request);
/*
 * Appends the allowed addresses to the request's `lookup`, and returns IO_OK once no more can come.
 * If they cannot be logged, it fails the request and returns IO_FAILED. NULL is fine.
 */
enum io late_addresses_step(struct late_addresses *late, struct request *request);
/* NULL is fine. */
void late_addresses_free(struct late_addresses *late);

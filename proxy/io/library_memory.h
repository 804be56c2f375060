/* Counts what OpenSSL and nghttp2 allocate, so that it can be charged to a connection. */
#pragma once

#include <sys/types.h>

#include <nghttp2/nghttp2.h>

/* Must be called before any other use of OpenSSL. */
void library_memory_count_openssl(void);
/* What OpenSSL has allocated on this thread, less what it has freed. Only differences matter. */
ssize_t library_memory_of_openssl(void);

/* An allocator for one session, which keeps the session's bytes in `*count`. */
nghttp2_mem library_memory_for_nghttp2(ssize_t *count);

/* Counts what OpenSSL and nghttp2 allocate, so that it can be charged to a connection. */
#pragma once

#include <sys/types.h>

#include <nghttp2/nghttp2.h>

/* Must be called before any other use of OpenSSL. */
void library_memory_count_openssl(void);
/* The bytes that OpenSSL has allocated minus those freed, on this thread. Use only differences. */
ssize_t library_memory_of_openssl(void);

/* An allocator for one session, which keeps the session's bytes in `*count`. */
nghttp2_mem library_memory_for_nghttp2(ssize_t *count);

/* The status page /policy: what a sandbox may reach, and what is left of its limits. */
#pragma once

#include "proxy/sandbox/sandbox.h"
#include "proxy/status/page_writer.h"

void status_pages_write_policy(struct page_writer *writer, const struct sandbox *sandbox);

/* http://postern.internal/, where a sandbox reads what it may reach and what it was refused. */
#pragma once

#include "proxy/request/exchange.h"
#include "proxy/status/page_writer.h"

/* False unless the request is for that host. The exchange then has its whole answer. */
bool status_pages_answer(struct exchange *exchange);

/* policy.c */
void status_pages_write_policy(struct page_writer *writer, const struct sandbox *sandbox);

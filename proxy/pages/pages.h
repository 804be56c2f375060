/* http://postern.internal/, where a sandbox reads what it may reach and what it was refused. */
#pragma once

#include "proxy/exchange.h"
#include "proxy/pages/sheet.h"

/* False unless the request is for that host. The exchange then has its whole answer. */
bool pages_answer(struct exchange *exchange);

/* policy.c */
void pages_write_policy(struct sheet *sheet, const struct sandbox *sandbox);

#include "proxy/ledger.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/system.h"

enum {
    HEADING = 2 * sizeof("18446744073709551615"),
    MAX_LEDGER = HEADING + (NAMES_MAX + 1) * (HOST_MAX_NAME + 1)
};

static bool write_heading(struct ledger *ledger, uint64_t up, uint64_t down)
{
    char line[HEADING + 1];

    snprintf(line, sizeof(line), "%20" PRIu64 " %20" PRIu64 "\n", up, down);
    if (pwrite(ledger->fd, line, HEADING, 0) != HEADING)
        return false;
    ledger->up = up;
    ledger->down = down;
    return true;
}

/* What a failed write leaves has no newline, so it is never read, and the next goes over it. */
static bool keep_name(void *context, const char *name)
{
    struct ledger *ledger = context;
    char line[HOST_MAX_NAME + 2];
    size_t length = (size_t)snprintf(line, sizeof(line), "%s\n", name);

    if (pwrite(ledger->fd, line, length, (off_t)ledger->size) != (ssize_t)length)
        return false;
    ledger->size += length;
    return true;
}

static bool read_lines(struct ledger *ledger, struct span text, struct names *names)
{
    struct address address;
    struct host host;

    if (!span_to_number(span_trim(span_first(text, HEADING / 2 - 1)), UINT64_MAX, &ledger->up) ||
        !span_to_number(span_trim(span_first(span_after(text, HEADING / 2), HEADING / 2 - 1)),
                        UINT64_MAX, &ledger->down))
        return false;
    for (struct span rest = span_after(text, HEADING), line; span_cut(&rest, '\n', &line);) {
        if (host_parse_ascii(line, &host) || !names_assign(names, &host, &address))
            return false;
        ledger->size += line.length + 1;
    }
    return true;
}

bool ledger_open(struct ledger *ledger, int fd, struct names *names, struct meter *meter)
{
    struct buffer text = {0};

    *ledger = (struct ledger){.fd = fd, .size = HEADING};
    bool opened = system_read(fd, MAX_LEDGER, &text) &&
                  (buffer_length(&text) < HEADING ? write_heading(ledger, 0, 0)
                                                  : read_lines(ledger, buffer_span(&text), names));
    buffer_free(&text);
    meter->up.used = ledger->up;
    meter->down.used = ledger->down;
    names->keep = keep_name;
    names->context = ledger;
    return opened;
}

void ledger_save(struct ledger *ledger, const struct meter *meter)
{
    if (meter->up.used != ledger->up || meter->down.used != ledger->down)
        write_heading(ledger, meter->up.used, meter->down.used);
}

void ledger_close(struct ledger *ledger, const struct meter *meter)
{
    ledger_save(ledger, meter);
    system_close(&ledger->fd);
}

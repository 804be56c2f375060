#include "proxy/sandbox/state_file.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/system.h"

enum {
    HEADER = 2 * sizeof("18446744073709551615"),
    MAX_STATE_FILE = HEADER + (SYNTHETIC_MAX_NAMES + 1) * (HOST_MAX_NAME + 1)
};

static bool write_header(struct state_file *state_file, uint64_t up, uint64_t down)
{
    char line[HEADER + 1];

    snprintf(line, sizeof(line), "%20" PRIu64 " %20" PRIu64 "\n", up, down);
    if (pwrite(state_file->fd, line, HEADER, 0) != HEADER)
        return false;
    state_file->up = up;
    state_file->down = down;
    return true;
}

/* A partial write has no newline, so it is never read back, and the next name overwrites it. */
static bool keep_name(void *context, const char *name)
{
    struct state_file *state_file = context;
    char line[HOST_MAX_NAME + 2];
    size_t length = (size_t)snprintf(line, sizeof(line), "%s\n", name);

    if (pwrite(state_file->fd, line, length, (off_t)state_file->size) != (ssize_t)length)
        return false;
    state_file->size += length;
    return true;
}

static bool read_lines(struct state_file *state_file, struct span text, struct synthetic_map *names)
{
    struct address address;
    struct host host;

    if (!span_to_number(span_trim(span_first(text, HEADER / 2 - 1)), UINT64_MAX, &state_file->up) ||
        !span_to_number(span_trim(span_first(span_after(text, HEADER / 2), HEADER / 2 - 1)),
                        UINT64_MAX, &state_file->down))
        return false;
    for (struct span rest = span_after(text, HEADER), line; span_cut(&rest, '\n', &line);) {
        if (host_parse_ascii(line, &host) || !synthetic_map_assign(names, &host, &address))
            return false;
        state_file->size += line.length + 1;
    }
    return true;
}

bool state_file_open(struct state_file *state_file, int fd, struct synthetic_map *names,
                     struct usage *usage)
{
    struct buffer text = {0};

    *state_file = (struct state_file){.fd = fd, .size = HEADER};
    bool opened =
        system_read(fd, MAX_STATE_FILE, &text) &&
        (buffer_length(&text) < HEADER ? write_header(state_file, 0, 0)
                                       : read_lines(state_file, buffer_span(&text), names));
    buffer_free(&text);
    usage->up.used = state_file->up;
    usage->down.used = state_file->down;
    names->keep = keep_name;
    names->context = state_file;
    return opened;
}

void state_file_save(struct state_file *state_file, const struct usage *usage)
{
    if (usage->up.used != state_file->up || usage->down.used != state_file->down)
        write_header(state_file, usage->up.used, usage->down.used);
}

void state_file_close(struct state_file *state_file, const struct usage *usage)
{
    state_file_save(state_file, usage);
    system_close(&state_file->fd);
}

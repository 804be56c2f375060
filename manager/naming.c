#include "manager/naming.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/door.h"
#include "base/system.h"

enum {
    MAX_SWITCH_FILE = 64 * 1024
};

static void replace(struct view *view, struct arena *arena, const char *name,
                    struct buffer *content)
{
    view_cover(view, arena, view_add_file(view, arena, name, buffer_span(content)),
               arena_format(arena, "/etc/%s", name));
    buffer_clear(content);
}

/* Users and groups are found as on the host; hosts never through a daemon of the host's. */
static void write_switch(struct buffer *out)
{
    struct buffer own = {0};

    system_read_file("/etc/nsswitch.conf", MAX_SWITCH_FILE, &own);
    for (struct span rest = buffer_span(&own), line; rest.length;) {
        span_cut(&rest, '\n', &line);
        if (!span_starts(span_trim(line), "hosts"))
            buffer_format(out, "%.*s\n", SPAN_ARGS(line));
    }
    buffer_add_text(out, "hosts: files dns\n");
    buffer_free(&own);
}

void naming_furnish(const struct range *pool, struct view *view, struct arena *arena)
{
    struct address server = range_address(pool, POOL_NAME_SERVER);
    char text[ADDRESS_TEXT], machine[HOST_NAME_MAX + 1] = "";
    struct buffer content = {0};

    gethostname(machine, sizeof(machine) - 1);
    buffer_format(&content, "nameserver %s\n", address_format(&server, text));
    /* Or glibc would search the domain in the machine's name. It costs a repeat of failed queries.
     */
    if (strchr(machine, '.'))
        buffer_add_text(&content, "search .\n");
    replace(view, arena, "resolv.conf", &content);

    write_switch(&content);
    replace(view, arena, "nsswitch.conf", &content);

    /* The host's entries would give real addresses, which the fence rejects. The proxy uses them.
     */
    buffer_format(&content,
                  "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.0.1 %s\n",
                  machine);
    replace(view, arena, "hosts", &content);
    buffer_free(&content);
}

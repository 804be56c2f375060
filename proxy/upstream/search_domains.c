#include "proxy/upstream/search_domains.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "rules/host.h"

#define SPACE " \t\r\n"

enum {
    MAX_SEARCH_DOMAINS = 32
};

/* As resolv.conf(5) describes them. */
struct search_settings {
    const char *domains;   /* separated by white space; NULL if none are set */
    bool tries_name_first; /* options ndots:0 */
};

static void read_options(const char *options, struct search_settings *settings)
{
    const char *ndots = options ? strstr(options, "ndots:") : NULL;

    if (ndots)
        settings->tries_name_first = strtol(ndots + strlen("ndots:"), NULL, 10) == 0;
}

static struct search_settings read_settings(struct arena *arena)
{
    struct search_settings settings = {0};
    FILE *file = fopen("/etc/resolv.conf", "re");
    char *line = NULL, hostname[HOST_NAME_MAX + 1] = "";
    size_t capacity = 0;

    while (file && getline(&line, &capacity, file) > 0) {
        struct span keyword = span_first(span_of(line), strcspn(line, SPACE));
        if (span_is(keyword, "search") || span_is(keyword, "domain"))
            settings.domains = arena_text(arena, line + keyword.length);
        else if (span_is(keyword, "options"))
            read_options(line, &settings);
    }
    free(line);
    if (file)
        fclose(file);
    read_options(getenv("RES_OPTIONS"), &settings);
    const char *overriding = getenv("LOCALDOMAIN");
    if (overriding)
        settings.domains = overriding;
    gethostname(hostname, sizeof(hostname) - 1);
    const char *dot = strchr(hostname, '.');
    if (!settings.domains && dot)
        settings.domains = arena_text(arena, dot + 1);
    return settings;
}

const char **search_domains_expand(const char *name, struct arena *arena)
{
    const char **names = arena_new(arena, (MAX_SEARCH_DOMAINS + 2) * sizeof(*names));
    struct search_settings settings = read_settings(arena);
    char *rest = arena_span(arena, span_of(settings.domains));
    size_t count = 0;

    if (settings.tries_name_first)
        names[count++] = name;
    for (const char *domain;
         count < MAX_SEARCH_DOMAINS && (domain = strtok_r(rest, SPACE, &rest));) {
        const char *whole = arena_format(arena, "%s.%s", name, domain);
        if (!host_parse_ascii(span_of(whole), &(struct host){0}))
            names[count++] = whole;
    }
    if (!settings.tries_name_first)
        names[count] = name;
    return names;
}

#include "rules/yaml/presets.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/span.h"
#include "cli/commands.h"

static const char HELP[] =
    "Usage: postern presets [NAME]\n\n"
    "Lists the presets, or prints one as a policy. Use one with --allow preset:NAME.\n";

static void print_policy(const struct preset *preset)
{
    printf("# preset:%s: %s\nallow:\n", preset->name, preset->summary);
    for (struct span rest = span_of(preset->rules), line; span_cut(&rest, '\n', &line);)
        printf("  %.*s\n", SPAN_ARGS(line));
}

int command_presets(char **arguments)
{
    const char *name = arguments[0];
    struct error error;

    if (!name) {
        for (const struct preset *preset = PRESETS; preset->name; preset++)
            printf("%-12s %s\n", preset->name, preset->summary);
        return EXIT_SUCCESS;
    }
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0) {
        fputs(HELP, stdout);
        return EXIT_SUCCESS;
    }
    if (span_starts(span_of(name), "preset:"))
        name += strlen("preset:");
    const struct preset *preset = preset_find(name, &error);
    if (!preset || arguments[1]) {
        say("%s", preset ? "presets takes one name" : error.text);
        return EXIT_USAGE;
    }
    print_policy(preset);
    return EXIT_SUCCESS;
}

#include "rules/yaml/presets.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/span.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "rules/packages/ecosystem.h"

static const char HELP[] =
    "Usage: postern presets [NAME]\n\n"
    "Lists the presets, or prints one as a policy. Use one with --allow preset:NAME.\n\n"
    "Example: postern presets\n"
    "         postern presets github >policy.yaml\n";

static void print_policy(const struct preset *preset)
{
    printf("# preset:%s: %s\nallow:\n", preset->name, preset->summary);
    for (struct span rest = span_of(preset->rules), line; span_cut(&rest, '\n', &line);)
        printf("  %.*s\n", SPAN_ARGS(line));
}

static void print_packages(const struct ecosystem *ecosystem)
{
    printf("# preset:%s: %s\n", ecosystem->name, ecosystem->summary);
    for (const char *const *url = ecosystem->built_in; url && *url; url++)
        printf("# It reads %s\n", *url);
    printf("packages:\n  %s: {}\n", ecosystem->name);
}

int command_presets(char **arguments)
{
    const char *name = arguments[0];
    struct error error;

    if (!name) {
        for (size_t i = 0; i < ECOSYSTEM_COUNT; i++)
            printf("%-12s %s\n", ECOSYSTEMS[i]->name, ECOSYSTEMS[i]->summary);
        for (const struct preset *preset = PRESETS; preset->name; preset++)
            printf("%-12s %s\n", preset->name, preset->summary);
        return EXIT_SUCCESS;
    }
    if (flags_is_help(name)) {
        fputs(HELP, stdout);
        return EXIT_SUCCESS;
    }
    if (name[0] == '-') {
        flags_refuse(name, (const char *[]){NULL}, &error);
        log_stderr("%s", error.text);
        return EXIT_USAGE;
    }
    if (span_starts(span_of(name), "preset:"))
        name += strlen("preset:");
    if (ecosystem_find(span_of(name)) < ECOSYSTEM_COUNT && !arguments[1]) {
        print_packages(ECOSYSTEMS[ecosystem_find(span_of(name))]);
        return EXIT_SUCCESS;
    }
    const struct preset *preset = preset_find(name, &error);
    if (!preset || arguments[1]) {
        log_stderr("%s", arguments[1] ? "presets takes one name" : error.text);
        return EXIT_USAGE;
    }
    print_policy(preset);
    return EXIT_SUCCESS;
}

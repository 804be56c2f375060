#include <stdlib.h>

#include "cli/commands.h"
#include "cli/flags.h"
#include "manager/control.h"

static const char HELP[] =
    "Usage: postern reload [--control PATH]\n\n"
    "Has \"postern serve\" read its policy again, and returns once the new one is in force. On an\n"
    "error the old one stays, and the exit status is 1.\n";

int command_reload(char **arguments)
{
    char usual[CONTROL_MAX_PATH];
    const char *path = control_default_path(usual);
    struct error error;
    int status = flags_read_only(arguments, "--control", &path, HELP);

    if (status >= 0)
        return status;
    json_t *answer = control_ask(path, "reload", &error);
    if (!answer) {
        say("%s", error.text);
        return EXIT_FAILURE;
    }
    const json_t *warnings = json_object_get(answer, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        say("warning: %s", json_string_value(json_array_get(warnings, i)));
    json_decref(answer);
    return EXIT_SUCCESS;
}

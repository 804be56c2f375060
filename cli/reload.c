#include <stdlib.h>

#include "cli/commands.h"
#include "cli/flags.h"
#include "manager/control/client.h"

static const char HELP[] =
    "Usage: postern reload [--control PATH]\n\n"
    "Has \"postern serve\" read every policy again, and returns once the new ones are in force.\n"
    "Where one has an error the old one stays, and the exit status is 1.\n\n"
    "FLAGS:\n"
    "  --control PATH        the server's socket (default: /run/postern/control.sock)\n\n"
    "Example: postern check --policy policy.yaml && postern reload\n";

int command_reload(char **arguments)
{
    const char *path = NULL;
    struct error error;
    int status = flags_read_single(arguments, "--control", &path, HELP);

    if (status >= 0)
        return status;
    json_t *answer = control_call(path, control_request("reload", NULL), &error);
    if (!answer) {
        log_stderr("%s", error.text);
        return EXIT_FAILURE;
    }
    control_print_warnings(answer);
    json_decref(answer);
    return EXIT_SUCCESS;
}

#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/flags.h"
#include "manager/state_dir.h"

static const char HELP[] =
    "Usage: postern ca [--state DIR]\n\n"
    "Prints the certificate that the clients of \"postern serve\" must trust for inspected hosts.\n"
    "It makes the CA if there is none yet.\n\n"
    "FLAGS:\n"
    "  --state DIR           the server's (default: /var/lib/postern for root, else\n"
    "                        $XDG_STATE_HOME/postern)\n\n"
    "Example: postern ca >/usr/local/share/ca-certificates/postern.crt\n";

int command_ca(char **arguments)
{
    const char *state = NULL;
    char directory[PATH_MAX];
    struct buffer pem = {0};
    struct error error;
    int status = flags_read_single(arguments, "--state", &state, HELP);

    if (status >= 0)
        return status;
    struct ca *ca = state_dir_find(state, directory, &error)
                        ? state_dir_load_ca(directory, true, &error)
                        : NULL;
    if (!ca) {
        log_stderr("%s", error.text);
        return EXIT_FAILURE;
    }
    ca_add_pem(ca, &pem);
    fputs(buffer_text(&pem), stdout);
    buffer_free(&pem);
    ca_free(ca);
    return EXIT_SUCCESS;
}

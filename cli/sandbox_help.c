#include "cli/sandbox_help.h"

#include <stdio.h>
#include <string.h>

#include "cli/flags.h"

const char SANDBOX_HELP[] =
    "Usage: postern sandbox VERB ...\n\n"
    "Manages the sandboxes of a running \"postern serve\".\n\n"
    "  create    make a fenced network namespace, and print its path\n"
    "  attach    fence a namespace that exists, such as a container's\n"
    "  exec      run a command in a sandbox\n"
    "  env       print the variables and mounts that a runtime should pass in\n"
    "  list      list the sandboxes\n"
    "  allow     grant one rule, temporarily or permanently\n"
    "  remove    close a sandbox permanently\n\n"
    "Example: postern sandbox create agent --allow preset:pypi\n"
    "         postern sandbox exec agent -- pip install --target lib requests\n"
    "\"postern sandbox VERB --help\" lists a verb's flags.\n";

static const struct help_page {
    const char *verb, *usage, *purpose, *flags, *examples;
} PAGES[] = {
    {.verb = "create",
     .usage = "NAME [POLICY] [FLAGS]",
     .purpose = "Makes a fenced network namespace, and prints its path.\n",
     .flags = "  --link tap|veth       add a link, for a guest that has its own network stack\n"
              "  --user USER           who may open the tap (default: root)\n"
              "  --label KEY=VALUE     put this in each of the sandbox's records\n",
     .examples = "postern sandbox create agent --allow preset:pypi --label team=search\n"
                 "         postern sandbox create vm --link tap --user qemu\n"},
    {.verb = "attach",
     .usage = "NAME (--pid PID | --netns PATH) [POLICY] [FLAGS]",
     .purpose =
         "Fences a namespace that exists, such as a container's. Its open connections are cut.\n",
     .flags = "  --pid PID             a process in it\n"
              "  --netns PATH          or its path\n"
              "  --inbound PORT        let connections in to this TCP port\n"
              "  --label KEY=VALUE     put this in each of the sandbox's records\n",
     .examples = "postern sandbox attach web --pid 4242 --allow api.example.com --inbound 8000\n"},
    {.verb = "exec",
     .usage = "NAME [FLAGS] -- COMMAND...",
     .purpose = "Runs a command there, as \"postern run\" would, with the same exit status. It "
                "needs root.\n",
     .flags =
         "  --user USER[:GROUP]   run the command as this user\n"
         "  --share-socket PATH   let the command reach this Unix socket outside the sandbox\n",
     .examples = "postern sandbox exec agent --user nobody -- pip install --target lib requests\n"},
    {.verb = "env",
     .usage = "NAME [FLAGS]",
     .purpose = "Prints the variables and mounts that a runtime should pass in.\n",
     .flags =
         "  --format env|json|podman|nspawn\n"
         "                        as a file of variables (the default), as JSON, or as flags\n",
     .examples = "postern sandbox env agent >agent.env\n"
                 "         postern sandbox env agent --format podman\n"},
    {.verb = "list",
     .usage = "[FLAGS]",
     .purpose = "Lists the sandboxes, with their state and policy.\n",
     .flags = "  --json                print a JSON list\n",
     .examples = "postern sandbox list --json\n"},
    {.verb = "allow",
     .usage = "NAME RULE [FLAGS]",
     .purpose = "Grants one rule, in any form that a policy takes. Denials still hold.\n",
     .flags = "  --for TIME            such as 30s, 10m or 2h (default: the sandbox's life)\n",
     .examples = "postern sandbox allow agent docs.example.com --for 10m\n"},
    {.verb = "remove",
     .usage = "NAME [FLAGS]",
     .purpose = "Closes the sandbox permanently. What still runs there has no network.\n",
     .flags = "",
     .examples = "postern sandbox remove agent\n"},
};

void sandbox_print_help(const char *verb, bool takes_policy)
{
    for (const struct help_page *page = PAGES; page < PAGES + COUNT(PAGES); page++)
        if (strcmp(page->verb, verb) == 0)
            printf("Usage: postern sandbox %s %s\n\n%s\n%s%sFLAGS:\n%s"
                   "  --control PATH        the server's socket (default: "
                   "/run/postern/control.sock)\n\nExample: %s",
                   verb, page->usage, page->purpose, takes_policy ? SANDBOX_POLICY_HELP : "",
                   takes_policy ? "\n" : "", page->flags, page->examples);
}

/* The sandbox's first process, and its child that becomes the command. */
#pragma once

#include <signal.h>

#include "netns/launch_plan.h"

/* What the caller had, for the command to inherit. */
struct inherited_state {
    sigset_t signal_mask;
    int terminal;     /* the controlling one, or -1 */
    bool leads_group; /* a shell has made a job of it */
};

_Noreturn void init_main(const struct launch_plan *plan, const struct inherited_state *inherited,
                         int channel);
/* The command's side of its set-up. It speaks to init as init does to the caller. */
_Noreturn void command_main(const struct launch_plan *plan, const struct inherited_state *inherited,
                            int channel);

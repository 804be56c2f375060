/* What belongs to the machine that postern runs on, and so is closed to sandboxes. */
#pragma once

#include "base/address.h"
#include "base/error.h"

struct machine {
    struct address *addresses;
    size_t address_count;
    bool unknown; /* the last reading failed */

    const struct endpoint *listeners; /* postern's own; borrowed */
    size_t listener_count;
};

/* Reads the interfaces' addresses afresh. If that fails, every address counts as the machine's. */
bool machine_read(struct machine *machine, struct error *error);
/* A socket that is readable after an address, or with `links` a device, has changed; or -1. */
int machine_watch(bool links, struct error *error);
/* Makes that socket wait for the next change. */
void machine_rewatch(int watch);
void machine_free(struct machine *machine);

bool machine_has_address(const struct machine *machine, const struct address *address);
bool machine_has_listener(const struct machine *machine, const struct endpoint *endpoint);

/* Fixed-size messages between postern's own processes, each with a descriptor or without. */
#pragma once

#include "base/error.h"

struct message {
    int kind; /* each channel has its own enum */
    int value;
    int detail;
    char text[ERROR_MAX_TEXT];
    unsigned id;          /* where a channel numbers its requests, an answer has its request's */
    bool lost_descriptor; /* on receipt: it came with one, and we had no room for that */
};

bool channel_open(int ends[2], struct error *error);
/* `fd` is -1 for none. */
bool channel_send(int channel, const struct message *message, int fd);
bool channel_tell(int channel, int kind, int value);
bool channel_tell_text(int channel, int kind, int value, const char *text);
/* False if the other end is gone. `*fd` becomes -1 if none came; with NULL, none is accepted. */
bool channel_receive(int channel, struct message *message, int *fd);

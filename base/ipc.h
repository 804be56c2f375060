/* Fixed-size messages between postern's own processes, each with a descriptor or without. */
#pragma once

#include "base/error.h"

struct ipc_message {
    int kind; /* each channel has its own enum */
    int value;
    int detail;
    char text[ERROR_MAX_TEXT];
    unsigned id;          /* where a channel numbers its requests, an answer has its request's */
    bool lost_descriptor; /* it was sent with one, but the receiver had none free */
};

bool ipc_open(int ends[2], struct error *error);
/* `fd` is -1 for none. */
bool ipc_send(int channel, const struct ipc_message *message, int fd);
bool ipc_send_value(int channel, int kind, int value);
bool ipc_send_text(int channel, int kind, int value, const char *text);
/* False if the other end is gone. `*fd` becomes -1 if none came; with NULL, none is accepted. */
bool ipc_receive(int channel, struct ipc_message *message, int *fd);

/* Giving up privileges. Each of postern's processes goes through one of these stages. */
#pragma once

#include "base/error.h"

/* No capabilities, no way to gain any, and no debugger or core dump. */
bool privileges_drop(struct error *error);

/*
 * Where the kernel has Landlock, no file can be opened by this thread or those that it starts. This
 * is a second barrier, behind that of privileges_confine_proxy().
 */
bool privileges_forbid_files(struct error *error);

/*
 * For what parses traffic: privileges_drop(), and only the system calls that a proxy needs. It can
 * open no file. It can only append to one that it has with O_APPEND, and only write() to standard
 * error.
 */
bool privileges_confine_proxy(struct error *error);

/* For a sandboxed command: no way to gain privileges, and none of the ways round a namespace. */
bool privileges_confine_command(struct error *error);

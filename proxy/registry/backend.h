/*
 * The backend for package registries. It answers the client as the registry would:
 *
 *   an index        fetch it -> judge each release -> send the filtered index
 *   a file          [find, await or fetch its index] -> judge it -> fetch it, hashing
 *   anything else   fetch it
 *
 * Each fetch is a sub-request. So a mirror or a redirect's target is judged and logged like any
 * other destination, and yet stays closed to the sandbox.
 */
#pragma once

#include "proxy/request/backend.h"

extern const struct backend REGISTRY_BACKEND;

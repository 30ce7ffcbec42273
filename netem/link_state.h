#pragma once

#include "e2c/netem/links.h"
#include "lateness.h"

/* A back end's state for one link. */
struct link_state {
    bool is_present;
    bool matches_request;
    struct shape shape;
    uint64_t sent;    /* packets */
    uint64_t dropped; /* by `loss` or a full queue */
    uint64_t queued;
    struct lateness lateness; /* the emulator's, since the last reset */
};

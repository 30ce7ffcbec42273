/* Runs a user's MPI command with e2c's recording library. */
#pragma once

#include "e2c/base/value.h"

/* Returns "openmpi" or "mpich": `requested` if it is not NULL, else the MPI that a program in the
 * list `command` is linked to, else that of its launcher, else the only one that e2c was built
 * for. */
[[nodiscard]] const char *trace_choose_mpi(const char *requested, const struct value *command,
                                           struct error *err);

/* Returns the absolute path of the recording library for `mpi`. */
[[nodiscard]] char *trace_find_library(const char *mpi, struct error *err);

struct recording {
    int status;          /* the command's exit status, as a shell reports it */
    struct value *files; /* a list: `output`, then OUTPUT.2 and so on if it ran several MPI jobs */
};

/* Runs `command` to completion. Replaces `output` only if there is a complete new trace. */
[[nodiscard]] int trace_record(const struct value *command, const char *mpi, const char *output,
                               struct recording *recording, struct error *err);

/* The options for rerunning an archive: the recorded ones, validated, and overridden by the
 * user's. */
#pragma once

#include "e2c/record/provenance.h"
#include "e2c/reproduce/reproduce.h"
#include "e2c/sweep/sweep.h"

struct recorded_options {
    struct sweep_options options; /* only `run` for a single run; directories are not set */
    struct value *user_settings;  /* the user's --set, without secrets for files and lookups */
    struct value *file_secrets;   /* for provenance_restore_secrets() */
    struct value *variables;      /* the values of env lookups */

    /* Maps the author's path of each file read outside both directories to the name of its copy in
     * the archive's results, or to null. */
    struct value *outside_files;

    /* Storage for the values that `options` points to. */
    struct value *recorded, *settings, *command_line, *option_storage;
    char *sweep_file;
};

/* Fills `restored` from `provenance` and the user's options. Fails if secrets are missing, and
 * names them. */
[[nodiscard]] int recorded_options_read(struct recorded_options *restored,
                                        const struct provenance *provenance,
                                        const struct reproduce_options *user_options,
                                        struct error *err);
void recorded_options_clear(struct recorded_options *restored);

/* The directory of a reproduction. The unpacked archive stays unchanged, and the run uses
 * copies. */
#pragma once

#include "e2c/record/provenance.h"

struct workspace {
    char *top;      /* absolute, with symlinks resolved */
    char *original; /* the unpacked archive */
    char *scenario; /* the copies */
    char *artifacts;
    char *outside;             /* copies of outside files, each at its original path below this */
    char *home;                /* the scenario's home and current directory */
    char *state;               /* replaces ~/.local/state */
    char *temporary_directory; /* in `state` */
    size_t created_count;      /* directories created: `top` and its ancestors */
};

/* Fails with STATUS_USAGE unless `directory` is empty or absent. */
[[nodiscard]] int workspace_create(struct workspace *space, const char *directory,
                                   struct error *err);

/* Copies the scenario and the artifacts out of the archive. */
[[nodiscard]] int workspace_fill(struct workspace *space, const struct provenance *recorded,
                                 struct error *err);

/* Restores the archive's copies of `files`, the recorded options' `outside_files`, below
 * `space->outside`. */
[[nodiscard]] int workspace_restore_outside_files(const struct workspace *space,
                                                  const struct provenance *recorded,
                                                  const struct value *files, struct error *err);

/* Copies in the omitted files from `supplies`, a list of NAME=FILE or NAME=DIRECTORY. Fails if a
 * hash differs from the recorded one, or if a large file is still missing. */
[[nodiscard]] int workspace_supply(const struct workspace *space, const struct provenance *recorded,
                                   const struct value *supplies, struct error *err);

/* Restores the directory to its state before workspace_create(). */
void workspace_discard(const struct workspace *space);
void workspace_clear(struct workspace *space);

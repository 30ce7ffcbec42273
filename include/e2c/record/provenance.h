/* Reads a run's provenance uniformly from a result directory, a sweep directory or an unpacked
 * archive. docs/archives.md describes the values. They are untrusted: only the three directories
 * are checked to be inside the opened directory. */
#pragma once

#include "e2c/base/value.h"

enum { PROVENANCE_FORMAT = 1 };

struct provenance {
    bool is_sweep;
    char *results;   /* absolute: the directory that holds run.json or sweep.json */
    char *scenario;  /* absolute: the copy of the scenario with its plugins, or NULL */
    char *artifacts; /* the same for the artifacts; may equal `scenario` or be below it */
    char *store;     /* absolute: the directory that holds provenance/ */
    /* provenance.json: options, seed, git, lookups, ... For a sweep it is the first run's. */
    struct value *record;
    /* Maps "scenario/workflow.yaml" or "artifacts/data.bin" to {sha256, size, [executable]}, {link}
     * or {folder}. An entry that was not copied also has left_out (large, secret, unreadable,
     * linked or excluded). */
    struct value *files;
    struct value *secrets; /* a list of {name, kind, [places]} */
    struct value *missing; /* a list of messages about what a rerun will lack */
    /* Set of the files that tasks read and that were created during the run. */
    struct value *created;
};

[[nodiscard]] struct provenance *provenance_open(const char *directory, struct error *err);
void provenance_destroy(struct provenance *provenance);
DEFINE_SCOPED(provenance, provenance_destroy)

/* Returns a map from each node name to {hardware, kernel, distribution, offloads, packages}, where
 * `packages` maps names to versions. Identical nodes share one value. The map is empty if no node
 * was recorded. */
[[nodiscard]] struct value *provenance_read_nodes(const struct provenance *provenance,
                                                  struct error *err);

/* Writes the secrets of kind "file" back into the input copies of an unpacked archive. `values`
 * maps their names to strings; a secret missing from it stays masked. Call it once, before other
 * edits. */
[[nodiscard]] int provenance_restore_secrets(const struct provenance *provenance,
                                             const struct value *values, struct error *err);

/* A copy of an input directory, with its index. Both are in a store: a run's result directory, or a
 * sweep directory whose runs share them. */
#pragma once

#include "e2c/base/value.h"

#define SCENARIO_COPY "inputs"
#define ARTIFACTS_COPY "provenance/artifacts"

struct snapshot_request {
    const char *source;
    const char *store;
    const char *copy; /* SCENARIO_COPY or ARTIFACTS_COPY */
    /* Maps names to paths: files to copy regardless of size or location. */
    const struct value *required;
    size_t number;                         /* the minimum number of a new version */
    int (*is_interrupted)(void);           /* a non-zero result interrupts hashing; may be NULL */
    const struct value *input_directories; /* the scenario and artifacts directories */
};

/* Copies `request->source` unless it equals the newest version in the store. Returns that version's
 * path in the store: `copy` or `copy`-N. */
[[nodiscard]] char *snapshot_create(const struct snapshot_request *request, struct error *err);

/* Returns {format, source, signature, complete, files}; docs/archives.md describes `files`. */
[[nodiscard]] struct value *snapshot_read_index(const char *store, const char *snapshot_version,
                                                struct error *err);

/* Masks the secrets that have been registered since the copy was made. */
[[nodiscard]] int snapshot_redact_again(const char *store, const char *snapshot_version,
                                        struct error *err);

/* Returns the SHA-256 of `path`, from the user's cache if the file is unchanged. */
[[nodiscard]] char *hash_large_file(const char *path, int (*is_interrupted)(void),
                                    struct error *err);

/* file_get_signature() returns a string that changes when the file does. */
struct stat;
NEVER_NULL char *file_get_signature(const struct stat *status);

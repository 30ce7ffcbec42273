/* Archives of runs and sweeps; see docs/archives.md. Nothing here executes archive content. */
#pragma once

#include "e2c/base/value.h"
#include "e2c/record/archive_format.h"

/* How to handle the inputs for which a run recorded only a hash. */
enum large_files { LARGE_REJECT, LARGE_INCLUDE, LARGE_OMIT };

/* The lists hold strings and may be NULL. Paths are archive paths or glob patterns. */
struct archive_options {
    enum large_files large;
    /* Inputs behind links that point outside the scenario and artifacts directories. */
    bool includes_linked;
    const struct value *excluded;
    const struct value *accepted; /* PATH or PATH:LINE */
    const struct value *accepted_secrets;
};

/* Packs the result or sweep `directory` into `file`, whose extension selects the format. Emits a
 * warning for each masked or omitted file. Fails, and lists the files, if any may contain a secret
 * that cannot be masked. On failure `file` is unchanged. */
[[nodiscard]] int archive_pack(const char *directory, const char *file,
                               const struct archive_options *options, struct error *err);

constexpr uint64_t ARCHIVE_DEFAULT_BYTES = 16ULL << 30;
constexpr uint64_t ARCHIVE_DEFAULT_ENTRIES = 500000;

/* Limits on the unpacked size of an untrusted archive; 0 selects the default. */
struct archive_limits {
    uint64_t bytes;
    uint64_t entries;
};

/* Compares the archive or unpacked directory at `path` with its manifest. Returns a list of {path,
 * problem, [detail]}, empty if it is intact; see archive_describe_problem(). Fails if `path` is not
 * an e2c archive, is truncated or exceeds `limits`. Writes nothing. */
[[nodiscard]] struct value *archive_verify(const char *path, struct archive_limits limits,
                                           struct error *err);

/* Returns printable text such as "changed: results/results.csv". The kinds of problem are changed,
 * missing, extra, duplicate and unsafe. */
NEVER_NULL char *archive_describe_problem(const struct value *problem);

/* Verifies `file` and unpacks it, so that `directory` contains archive.json, scenario/, results/,
 * etc., as provenance_open() expects. A verification error lists the problems. `directory` must be
 * empty or absent, and is restored on failure. */
[[nodiscard]] int archive_unpack(const char *file, const char *directory,
                                 struct archive_limits limits, struct error *err);

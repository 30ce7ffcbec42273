/* The content of an archive, collected in memory before it is written. */
#pragma once

#include "e2c/archive/archive.h"
#include "e2c/record/provenance.h"

#include <time.h>

#define MANIFEST_NAME "SHA256SUMS"
#define METADATA_NAME "archive.json"
#define RO_CRATE_NAME "ro-crate-metadata.json"

enum member_kind { MEMBER_FILE, MEMBER_DIRECTORY, MEMBER_LINK };

struct member {
    char *name; /* relative to the archive's root directory */
    enum member_kind kind;
    char *source;          /* path of the file with its content, or a link's target */
    struct value *content; /* the content, if `source` is NULL */
    char *sha256;
    uint64_t size;
    bool is_executable;
};

struct bundle {
    const struct provenance *provenance;
    const struct archive_options *options;
    struct value *run;      /* run.json or sweep.json */
    struct value *metadata; /* archive.json */
    struct member *members;
    size_t count;

    struct value *changed_modes;    /* as in struct listing_rules */
    struct value *rejections;       /* maps a file name to the list of reasons to reject it */
    struct value *masked_names;     /* list of the files in which a secret was masked */
    struct value *matched_patterns; /* set of the --exclude patterns that matched */
    struct value *withdrawn_hashes; /* set of the hashes of masked or omitted inputs */
};

/* Adds the inputs and results, and builds `bundle->metadata`. Fails if any of them cannot be
 * published. */
[[nodiscard]] int bundle_collect(struct bundle *bundle, struct error *err);

/* Frees what bundle_collect() allocated. */
void bundle_clear_members(struct bundle *bundle);

/* Takes the content of `text`. */
void bundle_add_text(struct bundle *bundle, const char *name, struct buffer *text);

/* Returns the start time of the run, which is the timestamp of every archive entry. */
time_t bundle_get_timestamp(const struct bundle *bundle);

void bundle_print_readme(const struct bundle *bundle, struct buffer *out);
NEVER_NULL struct value *bundle_create_ro_crate(const struct bundle *bundle);

enum container { CONTAINER_TAR_ZST, CONTAINER_TAR_GZ, CONTAINER_ZIP };

[[nodiscard]] int bundle_write(const struct bundle *bundle, enum container container, int fd,
                               struct error *err);

/* Appends one line in the format of sha256sum. */
void manifest_add_line(struct buffer *manifest, const char *sha256, const char *name);

/* Returns a map from file names to SHA-256 digests. */
[[nodiscard]] struct value *manifest_parse(const struct value *text, struct error *err);

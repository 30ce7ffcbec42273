/* The sending and receiving halves of a transfer, which tree.c connects. */
#pragma once

#include "e2c/protocol/tree.h"
#include "e2c/protocol/tree_file.h"

enum { TREE_BATCH = 1024 }; /* entries in one item, and between pauses */

struct tree_entry {
    char *name;   /* relative to the transfer; "." is its root */
    char *target; /* of a symlink */
    mode_t mode;
    int64_t size;
    struct timespec modified;
    uint32_t uid, gid;
};

/* A directory precedes its contents. */
struct tree_listing {
    struct tree_entry *entries;
    size_t count;
};

void tree_listing_clear(struct tree_listing *listing);
[[nodiscard]] int tree_pause(const struct tree_side *side, size_t step, struct error *err);

/* Returns the rules that apply below the directory `name`, at `path`: those of its .rsync-filter,
 * then `rules`. */
[[nodiscard]] struct value *tree_rules_enter(const struct value *rules, const char *path,
                                             const char *name, struct error *err);

struct tree_source {
    const struct tree_side *side;
    const struct tree_options *options;
    struct tree_listing listing;
    char **paths;              /* of each entry */
    const struct value *rules; /* those that apply in the directory being listed */
    struct value *problems;    /* messages about what could not be read */
};

[[nodiscard]] struct tree_source *tree_source_create(const struct tree_side *side,
                                                     const char *source,
                                                     const struct tree_options *options,
                                                     struct error *err);
void tree_source_destroy(struct tree_source *source);
DEFINE_SCOPED(tree_source, tree_source_destroy)

/* Takes ownership of `pieces`, a list of [index, bytes, is last]. Null bytes discard what was sent
 * of that file. */
typedef int tree_sink(void *context, struct value *pieces, struct error *err);

/* Reads the `requested` files into `sink`. Each item is an index, or [index, checksum] to skip the
 * file if that matches. */
[[nodiscard]] int tree_source_read(struct tree_source *source, const struct value *requested,
                                   tree_sink *sink, void *context, struct error *err);

/* Ends the transfer: fails if anything could not be read. */
[[nodiscard]] int tree_source_finish(struct tree_source *source, struct error *err);

struct tree_target;

/* Borrows `listing`. `is_partial` means that the sender could not list everything, which disables
 * deletion. */
[[nodiscard]] struct tree_target *tree_target_create(const struct tree_side *side,
                                                     const char *destination,
                                                     const struct tree_options *options,
                                                     struct tree_listing *listing, bool is_partial,
                                                     struct error *err);
void tree_target_destroy(struct tree_target *target);
DEFINE_SCOPED(tree_target, tree_target_destroy)

/* Creates directories and links, deletes extraneous entries, and returns the list of files to
 * request. */
[[nodiscard]] struct value *tree_target_prepare(struct tree_target *target, struct error *err);
[[nodiscard]] int tree_target_write(struct tree_target *target, const struct value *pieces,
                                    struct error *err);
[[nodiscard]] char *tree_target_finish(struct tree_target *target,
                                       struct error *err); /* returns the changes */

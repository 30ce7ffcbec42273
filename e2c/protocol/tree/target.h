/* The receiving half. Every change is made through a descriptor of the entry's parent directory,
 * opened without following symlinks, so that no listing can cause a write outside the
 * destination. */
#pragma once

#include "parts.h"

/* The state of an entry's path before the transfer. */
struct previous_entry {
    enum { IS_SKIPPED, IS_NEW, IS_KEPT, IS_REQUESTED } state;
    bool exists;
    mode_t mode;
    uint32_t uid, gid;
    int64_t size;
    struct timespec modified;
};

struct tree_target {
    const struct tree_side *side;
    const struct tree_options *options;
    struct tree_listing *listing;
    struct previous_entry *previous_entries;
    struct value *names; /* the listing's names, as a set; NULL unless deleting */
    int64_t set_uid, set_gid;
    bool is_dry, is_root;

    char *top_path;
    int top;
    bool has_created_top;
    char *only_name; /* set if the destination is the path of the single file */

    char *directory_name; /* the directory last entered */
    char *directory_path;
    int directory;

    struct temporary_file temporary;
    size_t writing;
    struct buffer changes;
};

/* Returns the last component of the entry's name (borrowed). */
const char *target_get_leaf(const struct tree_target *target, const struct tree_entry *entry);

/* The entry's path, which begins with the destination. */
NEVER_NULL char *target_get_path(const struct tree_target *target, const struct tree_entry *entry);

/* Notifies the guard, if there is one, that `path` is about to be replaced or deleted. */
[[nodiscard]] int target_before_replace(const struct tree_target *target, const char *path,
                                        const char *new_path, struct error *err);

/* Calls the guard's on_file, if there is a guard and `entry` is a regular file. */
[[nodiscard]] int target_report_file(const struct tree_target *target,
                                     const struct tree_entry *entry, struct error *err);

/* Sets `err` from errno and the entry's path. Returns -1. */
int target_set_error(const struct tree_target *target, const struct tree_entry *entry,
                     struct error *err);

/* Open `target->directory`. Both set errno and return -1 on failure. */
[[nodiscard]] int target_enter(struct tree_target *target, const char *name);
[[nodiscard]] int target_enter_parent(struct tree_target *target, const struct tree_entry *entry);

/* Adds a line to the report's changes. `link` may be NULL. */
void target_record(struct tree_target *target, const char *flags, const char *name, mode_t mode,
                   const char *link);

int target_set_mode(const struct tree_target *target, const char *leaf, mode_t mode);

/* Applies the attributes of entry `index` to `leaf`, in the current directory, and records the
 * changes. `action` is rsync's: '>' for a written file, 'c' for a created entry, '.' for
 * neither. */
[[nodiscard]] int target_finalize(struct tree_target *target, size_t index, const char *leaf,
                                  char action, struct error *err);

/* Removes from the directory `name` the entries that are not in the listing. Returns how many
 * remain, or -1. */
[[nodiscard]] int target_delete_extraneous(struct tree_target *target, const char *name,
                                           struct error *err);

/* Removes the file of type `existing_mode` at the path of `entry`. A non-empty directory is removed
 * only if deletion is enabled. */
[[nodiscard]] int target_remove_conflict(struct tree_target *target, const struct tree_entry *entry,
                                         mode_t existing_mode, struct error *err);

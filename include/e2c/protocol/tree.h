/* Synchronizes a file tree, with rsync's semantics, between any two of controller and nodes.
 *
 * The two sides take turns. Each turn is a series of items, of which the last is a map and the
 * others are lists: the sender lists its entries, the receiver requests files, the sender streams
 * them, and the receiver reports. A receiver trusts no name, and follows no symlink below its
 * destination.
 *
 * Each function returns the changes, in the format of rsync's --itemize-changes. An unreadable
 * source file fails the transfer only after everything else has arrived. */
#pragma once

#include "e2c/protocol/blob.h"
#include "e2c/protocol/operations.h"

/* Callbacks with which the receiver's owner protects files in the destination. Paths begin with
 * that destination. */
struct tree_guard {
    void *context;
    /* Returns the path to write instead of `path`: the same, or one with a component renamed. */
    char *(*redirect)(void *context, const char *path);
    bool (*is_undeletable)(void *context, const char *path);
    /* Returns true if the content must be compared even if size and time match. */
    bool (*needs_checksum)(void *context, const char *path);
    /* Called before `path` is replaced by the file `new_path`, or deleted if that is NULL. */
    int (*before_replace)(void *context, const char *path, const char *new_path, struct error *err);
    /* Called for each file of the transfer, whether it is written or already equal. */
    int (*on_file)(void *context, const char *path, struct error *err);
};

/* The callbacks that differ between the controller and an agent. */
struct tree_side {
    void *context;

    /* I/O with the other side; unused by tree_copy(). An item that is read is borrowed until the
     * next read. */
    const struct value *(*read)(void *context, struct error *err);
    /* takes ownership of `item` */
    int (*write)(void *context, struct value *item, struct error *err);

    char *(*checksum)(const char *path, struct error *err); /* SHA-1 */
    char *(*get_name)(bool is_group, uint32_t id);          /* or NULL */
    int64_t (*get_id)(bool is_group, const char *name);     /* or -1 */
    int (*pause)(struct error *err);                        /* optional: called during long work */
    void (*watch_temporary_file)(void *context,
                                 const char *path); /* optional: see struct temporary_file */
    const struct tree_guard *guard;                 /* optional, for receiving */

    /* Optional, for sending: see upload_broadcast(). `entry_count` is the listing's length. */
    int64_t (*broadcast)(void *context, struct blob_reader blob, const struct value *files,
                         size_t entry_count, struct error *err);
};

/* A `source` that ends with a slash means the directory's contents. */
[[nodiscard]] char *tree_send(const struct tree_side *side, const char *source,
                              const struct tree_options *options, struct error *err);
[[nodiscard]] char *tree_receive(const struct tree_side *side, const char *destination,
                                 const struct tree_options *options, struct error *err);
[[nodiscard]] char *tree_copy(const struct tree_side *side, const char *source,
                              const char *destination, const struct tree_options *options,
                              struct error *err);

/* The changes in `report`, the last item of a transfer. */
[[nodiscard]] char *tree_report_get_changes(const struct value *report, struct error *err);

/* Returns the action of the first of `rules` that matches `name`, a path within the transfer: '+',
 * '-' or 'P'; 0 if none matches. Protect rules apply only if `deleting`. */
char tree_rules_match(const struct value *rules, const char *name, bool is_directory,
                      bool deleting);

/* Returns true if `source` exists, or is a pattern with a match. */
bool tree_source_exists(const char *source);

/* Parses one rule in the syntax of rsync's --filter, as an item for `rules`. */
[[nodiscard]] struct value *tree_rule_read(const char *text, struct error *err);

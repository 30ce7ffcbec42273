/* Recursive directory listings, in an order that depends only on the names. */
#pragma once

#include "e2c/base/value.h"

#include <sys/stat.h>

struct listing_entry {
    char *name; /* relative to the directory */
    char *path;
    char *target;        /* a symbolic link's target, otherwise NULL */
    struct stat status;  /* its mode is 0 if it could not be read */
    bool is_behind_link; /* a link was followed to reach it */
};

struct listing {
    struct listing_entry *items;
    size_t count;
    bool is_truncated; /* `limit` was reached */
};

struct listing_rules {
    /* Lists a run's inputs: skips earlier results, state and this command's log, and follows a link
     * that points outside the directory. */
    bool lists_inputs;
    size_t limit;        /* 0 for unlimited */
    bool skips_archives; /* skips e2c archives in the top-level directory */
    /* If not NULL, files and directories that their owner cannot read are made readable, and added
     * to this list for listing_restore_modes(). */
    struct value *changed_modes;
};

/* Lists `directory` recursively. Each directory precedes its entries. */
[[nodiscard]] int listing_create(struct listing *listing, const char *directory,
                                 struct listing_rules rules, struct error *err);
void listing_clear(struct listing *listing);
#define autolisting [[gnu::cleanup(listing_clear)]]

void listing_restore_modes(const struct value *changed_modes);

/* Returns whether `name` is that of a directory that e2c creates, or of version control
 * metadata. */
bool has_non_input_name(const char *name);

/* Returns `name` with unprintable bytes written as \xNN, for JSON and terminals. */
NEVER_NULL char *escape_file_name(const char *name);

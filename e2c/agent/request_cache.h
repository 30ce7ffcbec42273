/* Preserves the outcome of a request for a later controller. The frames of a request that has
 * `options.cache_key` are copied to request_cache/SLOT/GROUP.NAME in the agent's directory, which
 * its worker locks. The same request from a later controller reads that file, and runs nothing. */
#pragma once

#include "e2c/protocol/frame.h"
#include "operation.h"

struct cache_writer {
    int fd; /* -1 if the request is not being cached */
    off_t length;
    bool has_gap; /* some output frames could not be stored */
};

/* "GROUP.NAME", or NULL if `key` is NULL. */
char *request_cache_format_key(const struct cache_key *key);

/* Returns the path of the cache file for `key`, or NULL if `key` is NULL or invalid. */
char *request_cache_get_path(const struct cache_key *key);

/* If an earlier request had the same key, forwards its output, and returns 1 with its encoded reply
 * in `reply`, or -1 with its failure. Otherwise initialises `writer` and returns 0. */
[[nodiscard]] int request_cache_begin(struct cache_writer *writer, struct request *request,
                                      struct buffer *reply, struct error *err);

/* Stores one encoded frame. A REPLY or FAILURE closes the file. */
void request_cache_add_frame(struct cache_writer *writer, enum frame_kind kind,
                             const struct buffer *bytes);

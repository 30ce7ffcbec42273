/* The stored state of a node's shaping. It is written before each change, so that another process
 * can undo a partial one. */
#pragma once

#include "relay.h"
#include "tree.h"

enum link_edits {
    EDITS_NONE,
    EDITS_UNSAVED, /* the back end may hold other shapes than the saved links */
    EDITS_SAVED,
};

struct shaping_record {
    bool exists;
    bool is_complete;
    bool uses_fallback;
    char why_fallback[96];
    char digest[65];
    uint64_t context_digest; /* of the logins and the requested back end */
    uint64_t filter_digest;
    enum link_edits edits;
    bool spares_ssh;
    struct relay_setup setup; /* its device is used by both back ends */
    struct saved_root root;
    bool had_hook;
    size_t link_count;
    size_t source_count;
};

struct shaping_state {
    const char *directory;
    int lock;
    struct shaping_record record;
    struct links links;
    struct ip_address *sources; /* the node's addresses that the filters match */
    struct tc tc;
};

/* Holds the lock until state_close(), which is safe after a failure. */
[[nodiscard]] int state_open(struct shaping_state *state, const char *directory, struct error *err);
/* Takes the lock again, after `lock` was closed. */
[[nodiscard]] int state_lock(struct shaping_state *state, struct error *err);
void state_close(struct shaping_state *state);
#define autostate [[gnu::cleanup(state_close)]]

[[nodiscard]] int state_save(struct shaping_state *state, struct error *err);
void state_remove(struct shaping_state *state);

uint32_t state_get_filter_parent(const struct shaping_state *state);

/* As shaping_read(). */
[[nodiscard]] int state_read_back(const struct shaping_state *state, bool with_links,
                                  struct network_reading *result, struct error *err);

/* Returns each link to its `base_shape`. */
[[nodiscard]] int state_restore_links(struct shaping_state *state, struct error *err);

/* Adds the tc commands of the network's events to `tc->script`. */
void state_write_event_script(const struct shaping_state *state, const struct node_network *network,
                              const struct tc *tc);

/* SCENARIO/.e2c/state.json: a scenario's leases and options between commands. It exists while any
 * lease may be held. Only the lock holder writes it. */
#pragma once

#include "e2c/engine/lease_record.h"
#include "e2c/options/options.h"

#include "e2c/workflow/workflow.h"

enum { STATE_FORMAT = 1 };

struct state {
    char *directory; /* the scenario's, absolute */
    /* Set if the file was copied along with that other scenario directory, which owns the nodes. */
    char *copied_from;
    char *moved_from; /* the directory's path when the file was written, if different */
    char *artifacts_directory;
    struct run_options options;    /* only those with OPTION_INHERITED are set */
    struct value *option_storage;  /* owns what `options` points to */
    struct value *service_vars;    /* what plugins added to `_self` on the nodes, or NULL */
    char *roles;                   /* digest of the deployed ids and their nodes */
    char *result;                  /* the name of the run's directory, or NULL */
    bool has_stopped[PHASE_COUNT]; /* retention stopped that phase's background work */
    bool may_be_shaped;
    struct lease_record **lease_records;
    size_t lease_count;
};

/* Returns the absolute path of `scenario_directory`; fails with STATUS_USAGE. */
[[nodiscard]] char *state_find_directory(const char *scenario_directory, struct error *err);

/* Like state_find_directory(), but also accepts a directory that was deleted while it held
 * nodes. */
[[nodiscard]] char *state_find_directory_or_deleted(const char *scenario_directory,
                                                    struct error *err);

bool state_exists(const char *directory);

/* Reads the state, or the user's copy if the file is missing or corrupt. With neither, returns a
 * state without leases. */
[[nodiscard]] struct state *state_read(const char *directory, struct error *err);
NEVER_NULL struct state *state_create(const char *directory);

/* Writes the file, or removes it if there are no leases. */
[[nodiscard]] int state_write(const struct state *state, struct error *err);

/* Also closes the agent connections. */
void state_destroy(struct state *state);
DEFINE_SCOPED(state, state_destroy)

NEVER_NULL struct lease_record *state_add_lease_record(struct state *state,
                                                       const struct provider *provider);
void state_drop_lease_record(struct state *state,
                             struct lease_record *lease_record); /* also removes its directory */

/* Makes the providers' save() calls no-ops, for a command without the lock. */
void state_disable_saving(struct state *state);

/* Creates the lease's directory if it has none. */
[[nodiscard]] int lease_record_create_directory(const struct state *state,
                                                struct lease_record *lease_record,
                                                struct error *err);

/* Returns the run's result directory, or NULL. */
char *state_get_result_directory(const struct state *state);

/* Returns the scenario directories in which this user has a state file. */
NEVER_NULL struct value *state_list_directories(void);

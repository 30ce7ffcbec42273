/* The table that declares each option of a run, and the operations that read it.
 *
 * `storage` is a list that receives a reference to each value that `options` then points to; it
 * must outlive `options`. */
#pragma once

#include "e2c/options/run_options.h"

/* `-` and `_` are equivalent in `name`, and $E2C_NAME gives a default. */
struct flag {
    const char *name;
    char letter;          /* or 0 */
    const char *argument; /* the value's name in the help; NULL for a switch */
    const char *help;
};

enum option_command {
    COMMAND_DEPLOY = 1 << 0,
    COMMAND_SWEEP = 1 << 1,
    COMMAND_PLAN = 1 << 2,
    COMMAND_CHECK_CONFIGURATION = 1 << 3,
    COMMAND_LAYERS_SERVICES = 1 << 4,
    COMMAND_NETWORK = 1 << 5,
    COMMAND_WORKFLOW = 1 << 6,
    COMMAND_FINALIZE = 1 << 7,
    COMMAND_RESUME = 1 << 8,
    COMMAND_REPRODUCE = 1 << 9,
};

/* With the type of the field in struct run_options. */
enum option_type {
    OPTION_SWITCH,     /* bool */
    OPTION_TEXT,       /* const char * */
    OPTION_COUNT,      /* int */
    OPTION_SECONDS,    /* double */
    OPTION_VALIDATION, /* enum validation */
    OPTION_WORDS,      /* a list, with one item for each use of the flag */
    OPTION_NAMES,      /* a list without duplicates; the flag also takes commas */
    OPTION_SETTINGS,   /* a map, as scenario/settings.h describes */
};

enum option_trait {
    OPTION_RECORDED = 1 << 0,   /* stored in provenance.json, and in sweep.json if `sweep` has it */
    OPTION_INHERITED = 1 << 1,  /* stored in state.json, for later step commands */
    OPTION_RESUMED = 1 << 2,    /* stored in the checkpoint, for `resume` */
    OPTION_REPRODUCED = 1 << 3, /* `reproduce` takes it from the archive */
    OPTION_CUMULATIVE = 1 << 4, /* `resume` also applies what step commands have added to it */
    OPTION_CHANGEABLE = 1 << 5, /* may differ when a sweep is resumed */
    OPTION_DIFF_INPUT = 1 << 6, /* `diff` reports a change among the inputs */
    OPTION_DIFF_ENVIRONMENT = 1 << 7,
};

enum option_store {
    STORE_PROVENANCE,
    STORE_SWEEP,
    STORE_STATE,
    STORE_CHECKPOINT,
    STORE_ARCHIVE, /* the result of options_normalize(), which is untrusted */
    STORE_COUNT,
};

struct run_option {
    struct flag flag;
    enum option_type type;
    size_t offset;     /* of the field in struct run_options */
    unsigned commands; /* of enum option_command */
    unsigned traits;   /* of enum option_trait */
    const char *key;
    const char *store_keys[STORE_COUNT];                    /* where they differ from `key` */
    int (*check_name)(const char *name, struct error *err); /* optional, for OPTION_NAMES */
};

/* In the order of the help; ends with a NULL flag name. */
extern const struct run_option run_option_table[];

#define RUN_OPTION_EACH(option)                                                                    \
    for (const struct run_option *option = run_option_table; option->flag.name; option++)

/* parse.c */

/* Sets the field of each option in `flags`, which is as in struct invocation. Fails with
 * STATUS_USAGE. */
[[nodiscard]] int options_parse(struct run_options *options, const struct value *flags,
                                struct value *storage, struct error *err);

/* Splits each item of `words` at commas, for the flag `flag_name`. `*names` stays NULL if `words`
 * is empty. Fails with STATUS_USAGE on a duplicate, or if there is no name. */
[[nodiscard]] int options_split_names(const char *flag_name, const struct value *words,
                                      struct value **names, struct error *err);

/* store.c */

/* Returns the map that `store` holds for `options`. Secrets are not masked. */
NEVER_NULL struct value *options_save(const struct run_options *options, enum option_store store);

/* Sets the field of each option that `store` holds from the map `saved`, or to its default. Fails
 * on an invalid value. */
[[nodiscard]] int options_load(struct run_options *options, enum option_store store,
                               const struct value *saved, struct value *storage, struct error *err);

/* Converts `saved`, from STORE_PROVENANCE or STORE_SWEEP, to one form: each recorded option under
 * its `key`, with defaults for absent ones, the validation as a name and the settings as a map.
 * Other values are not checked. */
[[nodiscard]] struct value *options_normalize(enum option_store store, const struct value *saved,
                                              struct error *err);

/* For resuming a sweep; both maps are of STORE_SWEEP. Copies the OPTION_CHANGEABLE values from
 * `current` to `saved`. Returns the first other option whose values differ, or NULL. */
const struct run_option *options_reconcile_sweep(struct value *saved, const struct value *current);

/* The flags that repeat a run with the options `saved`, of STORE_PROVENANCE: a list of [FLAG] and
 * [FLAG, VALUE], without defaults. */
NEVER_NULL struct value *options_format_flags(const struct value *saved);

/* inherit.c */

/* Copies the options that have `trait`. */
void options_copy(struct run_options *target, const struct run_options *source,
                  enum option_trait trait, struct value *storage);

/* For each option with `trait`, combines the value in `options` with that in `earlier`: lists are
 * united, settings are applied in order, and other values replace defaults. */
void options_inherit(struct run_options *options, const struct run_options *earlier,
                     enum option_trait trait, struct value *storage);

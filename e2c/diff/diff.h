/* Types and functions shared by the parts of a comparison. */
#pragma once

#include "e2c/record/provenance.h"
#include "e2c/record/results.h"

/* Ordered from best to worst. */
enum verdict { VERDICT_AGREE, VERDICT_INCONCLUSIVE, VERDICT_DIFFER };

const char *diff_verdict_get_name(enum verdict verdict);

/* side.c */

/* One of the two compared runs, sweeps or archives. */
struct side {
    const char *path;
    char *unpacked; /* the temporary directory of an archive, or NULL */
    struct provenance *provenance;
    struct results *results;
    struct value *summary; /* run.json or sweep.json */
    /* For each started run: folder (absolute), point (see format_point_name()) and run. */
    struct value *runs;
};

[[nodiscard]] int side_open(struct side *side, const char *path, struct error *err);
void side_close(struct side *side);
#define autoside [[gnu::cleanup(side_close)]]

/* Reads the YAML file `name` below `directory`. Returns NULL if it is unreadable or resolves
 * outside `directory`. */
struct value *read_yaml_within(const char *directory, const char *name);

/* Formats the map `values` as "delay=5ms window=4", independent of its order. Returns "" for
 * NULL. */
NEVER_NULL char *format_point_name(const struct value *values);

/* Returns the first id of the node `name`, which is stable across testbeds, or else `name`.
 * Borrowed. */
const char *get_node_label(const struct value *run, const char *name);

/* changes.c */

/* Lists of differences. Only those in `inputs` make the verdict "differ". */
struct changes {
    struct value *inputs;
    struct value *environment;
};

/* Appends {where, key, a, b, text} to `list` unless `a` equals `b`. Either may be NULL. */
void change_add(struct value *list, const char *section_name, const char *key,
                const struct value *a, const struct value *b);

/* Calls change_add() for each leaf that differs, with keys such as "networks[0].delay". */
void changes_add_by_key(struct value *list, const char *section_name, const struct value *a,
                        const struct value *b);

/* Appends {where, text} to `list`, with the text "WHERE: ...". */
PRINTF_LIKE(3)
void change_describe(struct value *list, const char *section_name, const char *format, ...);

/* Returns the union of the keys of `a` and `b`, as a list. */
NEVER_NULL struct value *list_key_union(const struct value *a, const struct value *b);

/* packages.c */

/* In the order in which package changes are listed. */
enum package_relevance { PACKAGE_NAMED, PACKAGE_RUNTIME, PACKAGE_MINOR };

/* Returns the set of words in the values of the scenario's workflow and services. */
NEVER_NULL struct value *packages_read_scenario_words(const struct side *side);
enum package_relevance package_get_relevance(const char *name, const struct value *scenario_words);

/* Each of these is implemented in its own file. */

void compare_inputs(const struct side *a, const struct side *b, const struct changes *changes);
void compare_options(const struct side *a, const struct side *b, const struct changes *changes);
[[nodiscard]] int compare_environments(const struct side *a, const struct side *b,
                                       struct value *changes, struct error *err);

/* Both fill the map `section`. */
enum verdict compare_networks(const struct side *a, const struct side *b, struct value *section);
enum verdict compare_results(const struct side *a, const struct side *b,
                             const struct value *tolerances, struct value *section);

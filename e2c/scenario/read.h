/* The parsers of a scenario's files. Each fills its part of the model and appends to
 * `diagnostics`. */
#pragma once

#include "e2c/scenario/fields.h"
#include "e2c/scenario/scenario.h"

/* The testbeds that `environment` declares. */
struct environment {
    struct value *common; /* the keys that are not testbeds */
    /* Maps a name to its settings; never empty, and the first is the default. */
    struct value *testbeds;
    const char *override; /* --on, or NULL */
    struct source_location location;
};

/* `section` may be NULL. */
void environment_read(struct environment *environment, const struct value *section,
                      const char *override, struct diagnostics *diagnostics);
void environment_clear(struct environment *environment);

/* Sets the testbeds of `service` from its `environment` key, and adds them to `scenario`. */
void environment_assign_service(const struct environment *environment, struct scenario *scenario,
                                struct service *service, struct diagnostics *diagnostics);

void layers_read(struct scenario *scenario, const struct value *file, const char *override,
                 struct diagnostics *diagnostics);

void network_read(struct scenario *scenario, const struct value *file,
                  struct diagnostics *diagnostics);

/* Applies `options->settings` to the scenario's documents, and sets its variables. */
void settings_apply(struct scenario *scenario, const struct scenario_options *options,
                    struct diagnostics *diagnostics);

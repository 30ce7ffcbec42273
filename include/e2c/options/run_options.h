/* The options of a run. Each pointer is borrowed, so a struct may be copied by assignment. */
#pragma once

#include "e2c/scenario/scenario.h"
#include "e2c/validity/validation.h"

struct experiment_options {
    const char *scenario_directory;
    const char *artifacts_directory; /* may be NULL when planning */
    struct scenario_options scenario;
    const struct value *app_confs; /* a list of names, or NULL */
    bool is_deployed;              /* plugins have read their artifacts, which may be gone by now */
};

/* The zero value of each field is the option's default. */
struct run_options {
    struct experiment_options experiment;
    const struct value *command_line; /* a list of words; recorded in the results */
    const struct value *stubs;        /* a list of programs to replace with stubs, or NULL */
    enum validation validation;
    int repeat;                         /* the number of runs after the first */
    int first_repeat;                   /* the number of runs to skip, when one is reproduced */
    double duration_s;                  /* between launch and finalize */
    const struct value *allowed_checks; /* the names given to --allow, or NULL */
    bool strict;                        /* ignores the scenario's `allow` */
    bool wait;                          /* for async jobs, before finalize */
    bool needs_workflow_env;            /* when configurations are named */
    bool force;
    bool fresh; /* do not reuse held nodes */
    bool keep;
    bool destroy;
    bool destroy_on_fail;
    int (*pause)(struct error *err); /* optional; called before launch */
};

/* A parsed and validated scenario directory. Both E2Clab dialects produce the same model. */
#pragma once

#include "e2c/base/diagnostics.h"
#include "e2c/base/value.h"
#include "e2c/netem/shape.h"

/* One testbed under `environment`. */
struct testbed {
    char *name;             /* local, vm, hosts, g5k, ... */
    struct value *settings; /* its map, merged over the keys directly under `environment` */
    struct value *specific_settings; /* its map alone; empty if the file has none */
    uint64_t walltime_s;             /* 0 if not set */
    double finalize_margin_s;        /* negative if not set; removed from both maps */
    struct source_location location;
};

/* One service, after `repeat` is expanded. */
struct service {
    char *name;
    char *layer;
    int layer_number; /* both numbers are 1-based */
    int number;
    size_t quantity;
    bool has_invalid_quantity; /* its quantity or repeat is invalid */
    size_t first_node;         /* index of its first node in the plan */
    const struct testbed *testbed;
    const char *written_testbed; /* its testbed in the file, regardless of --on */
    struct value *servers;       /* the requested host names; may be empty */
    struct value *roles;         /* the names of its extra groups */
    struct value *metadata;      /* all of its keys */
    struct source_location location;
};

/* One item of `networks`. */
struct network_rule {
    struct value *src; /* selectors, with their source locations */
    struct value *dst;
    struct shape shape;
    bool symmetric;
    bool optional;
    struct source_location location;
};

enum link_action {
    LINK_CHANGE, /* merge the rule's shape over the link's */
    LINK_CUT,    /* drop every packet */
    LINK_HEAL,   /* restore the shape that `networks` specifies */
};

/* One item of `events`. */
struct network_event {
    uint64_t at_us; /* after launch begins */
    enum link_action action;
    struct network_rule rule;
};

struct scenario {
    char *directory;          /* absolute */
    struct value *files;      /* the absolute paths of the files that were read */
    struct testbed *testbeds; /* those that services use, after --on */
    size_t testbed_count;
    struct value *layers; /* their names as written */
    struct service *services;
    size_t service_count;
    size_t node_count;
    bool services_are_partial;    /* some are invalid, so ids and selectors cannot be checked */
    struct value *sections;       /* monitoring, provenance, etc., by name, as written */
    struct value *allowed_checks; /* the names under `allow`, or NULL */

    struct shape network_defaults;
    struct source_location network_defaults_location;
    struct network_rule *rules;
    size_t rule_count;
    struct network_event *events; /* sorted by time */
    size_t event_count;

    struct value *workflow; /* workflow.yaml as parsed, or NULL; validated by workflow/ */
    /* Maps a configuration name to its variables; NULL without that file. */
    struct value *workflow_env;

    struct value *variables; /* the settings that are workflow variables, by name */
    struct value *new_keys;  /* for each key that a setting added: setting, trail, key and owner */
    /* Maps the stem of each parsed file to its content, with the settings applied. */
    struct value *documents;
};

struct scenario_options {
    const char *provider; /* --on, or NULL */
    bool ignore_network_defaults;
    const struct value *settings; /* --set, as settings.h describes; or NULL */
};

/* Returns as much of the scenario as could be parsed, so that later checks can add their
 * diagnostics, or NULL if nothing could. It may be run only if `diagnostics` has no error. */
[[nodiscard]] struct scenario *scenario_load(const char *directory,
                                             const struct scenario_options *options,
                                             struct diagnostics *diagnostics);
void scenario_destroy(struct scenario *scenario);
DEFINE_SCOPED(scenario, scenario_destroy)

/* Returns the path of STEM.yaml, or else STEM.yml, in `directory`, or NULL if neither exists. */
char *scenario_file_find(const char *directory, const char *stem);

/* Returns whether e2c reads `key` directly under `environment`, as a testbed or a shared
 * setting. */
bool environment_is_known_key(const char *key);

/* The keys of a service that e2c reads itself; NULL-terminated. */
extern const char *const service_keys[];

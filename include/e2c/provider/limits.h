/* Parses and checks a service's `cpus` and `memory` limits, for every provider. */
#pragma once

#include "e2c/scenario/scenario.h"

struct lease_request;

enum limit_kind { LIMIT_CPUS, LIMIT_MEMORY, LIMIT_KIND_COUNT };

extern const char *const limit_keys[LIMIT_KIND_COUNT];

/* Parses `value` into `*amount`: cores for LIMIT_CPUS ("0.5", "500m"), bytes for LIMIT_MEMORY
 * ("256M", "64Mi"). */
[[nodiscard]] int limit_parse(enum limit_kind kind, const struct value *value, double *amount,
                              struct error *err);

/* Returns true if plugin `plugin_name` reads `key` as its own parameter. The value then need not be
 * a limit, and causes an error or a violation only where it would limit a local node. */
typedef bool plugin_key_predicate(const char *scenario_directory, const char *plugin_name,
                                  const char *key);

/* Adds to `diagnostics` an error for each invalid limit, and a warning for each that cannot be
 * enforced. */
void limits_check(const struct lease_request *request, plugin_key_predicate *is_plugin_key,
                  struct diagnostics *diagnostics);

/* Reports a resource_limit violation for each limit that cannot be enforced. */
void limits_report_violations(const struct lease_request *request,
                              plugin_key_predicate *is_plugin_key);

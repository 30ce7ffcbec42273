/* Accessors and validation for the settings of a lease request. */
#pragma once

#include "e2c/provider/provider.h"

/* Returns setting `key` (borrowed), or NULL if it is missing or empty. */
const struct value *request_get_setting(const struct lease_request *request, const char *key);

/* Returns the source text of setting `key` (borrowed), or NULL. */
const char *request_get_text(const struct lease_request *request, const char *key);
bool request_get_flag(const struct lease_request *request, const char *key, bool fallback);

/* Returns setting `key` as an absolute path, resolved against the scenario directory, or NULL. */
char *request_get_path(const struct lease_request *request, const char *key);

/* Returns the name that `servers` gives node `index` of `request` (borrowed), or NULL. */
const char *request_get_server(const struct lease_request *request, size_t index);

/* the names from all `servers` */
NEVER_NULL struct value *request_list_servers(const struct lease_request *request);

/* Returns the max_wait setting: the timeout in seconds for the testbed to provide the nodes. */
double request_get_max_wait(const struct lease_request *request);

enum setting_kind {
    SETTING_TEXT,
    SETTING_FLAG,
    SETTING_FILE,
    SETTING_NETWORK,
    SETTING_DURATION,
    SETTING_OTHER, /* validated by the provider */
};

struct setting_spec {
    const char *key;
    enum setting_kind kind;
};

/* Adds to `diagnostics` each setting that is not in `specs` or has the wrong kind. `specs` is
 * terminated by a NULL key. */
void request_check(const struct lease_request *request, const struct setting_spec *specs,
                   struct diagnostics *diagnostics);

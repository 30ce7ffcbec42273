#include "request.h"

#include "hosts/hosts.h"

#include "e2c/base/environment.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"
#include "e2c/scenario/fields.h"

#include <unistd.h>

enum { DEFAULT_MAX_WAIT_S = 24 * 3600 };

const struct value *request_get_setting(const struct lease_request *request, const char *key)
{
    return field_get(request->testbed->settings, key);
}

const char *request_get_text(const struct lease_request *request, const char *key)
{
    return scalar_get_text(request_get_setting(request, key));
}

bool request_get_flag(const struct lease_request *request, const char *key, bool fallback)
{
    const struct value *value = request_get_setting(request, key);
    if (value)
        scalar_parse_boolean(value, &fallback);
    return fallback;
}

char *request_get_path(const struct lease_request *request, const char *key)
{
    const char *text = request_get_text(request, key);
    if (!text)
        return nullptr;
    autofree char *expanded = path_expand_home(text);
    return path_join(request->scenario->directory, expanded);
}

const char *request_get_server(const struct lease_request *request, size_t index)
{
    const struct service *service = request->services[index];
    return value_get_text(
        list_get(service->servers, request->indexes[index] - service->first_node));
}

struct value *request_list_servers(const struct lease_request *request)
{
    struct value *servers = value_list();
    for (size_t i = 0; i < request->count; i++)
        list_add(servers, value_string(request_get_server(request, i)));
    return servers;
}

double request_get_max_wait(const struct lease_request *request)
{
    const char *text = request_get_text(request, "max_wait");
    uint64_t seconds = 0;
    autoerror struct error reported_already = {0};
    if (!text || parse_walltime(text, &seconds, &reported_already) < 0)
        return DEFAULT_MAX_WAIT_S;
    return (double)seconds;
}

[[nodiscard]] static int check_file(const struct lease_request *request, const char *key,
                                    struct error *err)
{
    autofree char *path = request_get_path(request, key);
    if (path && !path_is_directory(path) && access(path, R_OK) == 0)
        return 0;
    /* The error omits the value, which may be a secret given instead of a file name. */
    error_set(err, "it names no file that can be read");
    return error_hint(err, "a relative path starts from the scenario directory");
}

[[nodiscard]] static int check_value(const struct lease_request *request,
                                     const struct setting_spec *setting, const struct value *value,
                                     struct error *err)
{
    const char *text = scalar_get_text(value);
    if (setting->kind == SETTING_OTHER)
        return 0;
    if (setting->kind == SETTING_FLAG)
        return scalar_parse_boolean(value, &(bool){0}) ? 0
                                                       : error_set(err, "expected true or false");
    if (!text)
        return error_set(err, "expected text, not %s", value_get_type_name(value));
    if (setting->kind == SETTING_FILE)
        return check_file(request, setting->key, err);
    if (setting->kind == SETTING_NETWORK)
        return subnet_parse(text, &(struct subnet){0}, err);
    return setting->kind == SETTING_DURATION ? parse_walltime(text, &(uint64_t){0}, err) : 0;
}

void request_check(const struct lease_request *request, const struct setting_spec *specs,
                   struct diagnostics *diagnostics)
{
    autovalue struct value *keys = value_strings((const char *[]){"walltime", "job_name", nullptr});
    for (const struct setting_spec *setting = specs; setting->key; setting++) {
        list_add(keys, value_string(setting->key));
        const struct value *value = request_get_setting(request, setting->key);
        autoerror struct error err = {0};
        if (value && check_value(request, setting, value, &err) < 0) {
            error_wrap(&err, "%s", setting->key);
            error_locate(&err, value->location);
            diagnose_error(diagnostics, &err);
        }
    }
    /* A key directly under `environment` may be meant for another testbed. */
    autofree char **names = list_to_argv(keys);
    fields_check(request->testbed->specific_settings, (const char *const *)names,
                 request->testbed->name, SEVERITY_ERROR, diagnostics);
}

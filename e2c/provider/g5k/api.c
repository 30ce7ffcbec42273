/* Credentials, and requests to the API. */
#include "g5k.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/base/yaml.h"
#include "e2c/loop/loop.h"
#include "e2c/loop/process.h"
#include "e2c/scenario/fields.h"
#include "e2c/transport/ssh.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PYTHON_FILE "~/.python-grid5000.yaml"
#define RUBY_FILE "~/.grid5000_api.yml"
#define DEFAULT_ORIGIN "https://api." G5K_DOMAIN

enum { PAGE_SIZE = 500, PAGE_LIMIT = 100, HOSTNAME_TIMEOUT_S = 5 };

bool g5k_is_valid_name(const char *text)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                  "0123456789-_.";
    return text && text[0] && !strchr("-.", text[0]) && !text[strspn(text, allowed)];
}

/* A frontend's own name is short, and resolving it may block. */
bool g5k_is_inside(void)
{
    char hostname[256] = "";
    if (gethostname(hostname, sizeof hostname - 1) == 0 && text_ends_with(hostname, "." G5K_DOMAIN))
        return true;
    autobuffer struct buffer fqdn = {0};
    autoerror struct error ignored = {0};
    struct process_request request = {.argv = (const char *[]){"hostname", "-f", nullptr},
                                      .out = &fqdn};
    double deadline = loop_set_deadline(clock_now() + HOSTNAME_TIMEOUT_S);
    (void)process_run(&request, &ignored);
    loop_set_deadline(deadline);
    return text_ends_with(buffer_get_text(&fqdn), "." G5K_DOMAIN "\n");
}

/* Returns the credentials, or an empty map if there is no file. Parser messages are dropped, as
 * they may quote a password. */
[[nodiscard]] static struct value *read_credentials(struct error *err)
{
    autofree char *python = path_expand_home(PYTHON_FILE);
    autofree char *ruby_path = path_expand_home(RUBY_FILE);
    const char *path = path_exists(python) ? python : ruby_path;
    if (!path_exists(path))
        return value_map();
    if (access(path, R_OK) < 0) {
        error_errno(err, "cannot read %s", path);
        return nullptr;
    }
    autodiagnostics struct diagnostics diagnostics = {0};
    autovalue struct value *file = yaml_file_read(path, &diagnostics);
    if (value_is(file, VALUE_NULL))
        return value_map();
    if (!value_is(file, VALUE_MAP)) {
        error_at(err,
                 diagnostics.count ? diagnostics.items[0].location
                                   : (struct source_location){text_intern(path)},
                 "the Grid'5000 credentials are not a valid YAML map");
        error_hint(err, "write `username: LOGIN` and `password: 'PASSWORD'`, with the quotes");
        return nullptr;
    }
    if (path == ruby_path && !field_get(file, "version"))
        map_set(file, "version", value_string("stable"));
    return STEAL(file);
}

static const char *get_credential(const struct value *file, const char *key)
{
    return scalar_get_text(field_get(file, key));
}

static char *get_uri(const struct value *file)
{
    const char *uri = get_credential(file, "uri") ? get_credential(file, "uri") : DEFAULT_ORIGIN;
    const char *version = get_credential(file, "version");
    if (!version && !get_credential(file, "uri"))
        version = "stable";
    int length = (int)strlen(uri) - text_ends_with(uri, "/");
    return xasprintf("%.*s%s%s", length, uri, version ? "/" : "", version ? version : "");
}

char *g5k_api_get_uri(void)
{
    autoerror struct error ignored = {0};
    autovalue struct value *file = read_credentials(&ignored);
    autofree char *uri = get_uri(file);
    return http_check_url(uri, &ignored) == 0 ? STEAL(uri) : get_uri(nullptr);
}

/* Takes ownership of `text`, and returns a copy that lives as long as `api`. */
static const char *retain_text(struct g5k_api *api, char *text)
{
    struct value *retained = value_string(text);
    free(text);
    if (retained)
        list_add(api->texts, retained);
    return value_get_text(retained);
}

static const char *retain_path(struct g5k_api *api, const char *path)
{
    return path ? retain_text(api, path_expand_home(path)) : nullptr;
}

static void warn_about_credentials(const struct value *file)
{
    static bool has_warned;
    if (has_warned)
        return;
    has_warned = true;
    bool verifies = true;
    const struct value *verify = field_get(file, "verify_ssl");
    if (verify && scalar_parse_boolean(verify, &verifies) && !verifies)
        event_message("warning", verify->location, "e2c verifies TLS even with `verify_ssl: false`",
                      "to trust another authority, give `verify_ssl` its certificate's path");
    const struct value *password = field_get(file, "password");
    struct stat status;
    if (password && password->location.file && stat(password->location.file, &status) == 0 &&
        (status.st_mode & (S_IRGRP | S_IROTH)))
        event_message("warning", (struct source_location){password->location.file},
                      "other users can read your Grid'5000 password", "chmod 600 this file");
}

[[nodiscard]] static int read_account(struct g5k_api *api, const struct value *file,
                                      struct error *err)
{
    api->user = retain_text(api, xstrdup(get_credential(file, "username")));
    api->client.password = retain_text(api, xstrdup(get_credential(file, "password")));
    api->client.user = api->user;
    bool has_identity = api->user && (api->client.password || api->client.certificate_file);
    if (!has_identity && !g5k_is_inside()) {
        error_set(err, "there are no Grid'5000 credentials");
        err->code = ENOENT;
        return error_hint(err, "put `username` and `password` in " PYTHON_FILE
                               " with mode 600, or run e2c on a frontend");
    }
    if (!has_identity) {
        api->user = retain_text(api, xstrdup(getenv("USER") ? getenv("USER") : getenv("LOGNAME")));
        api->client.user = nullptr;
    }
    if (api->user && ssh_user_is_valid(api->user))
        return 0;
    error_set(err, "the Grid'5000 login is missing, or is not an account's name");
    return error_hint(err, "check `username` in " PYTHON_FILE ", or $USER on a frontend");
}

[[nodiscard]] static int check_uri(const struct g5k_api *api, const struct value *file,
                                   const struct lease *lease, struct error *err)
{
    const struct value *uri_setting = field_get(file, "uri");
    if (http_check_url(api->uri, err) < 0)
        return uri_setting ? error_locate(err, uri_setting->location) : -1;
    const char *lease_uri = lease ? ((const struct g5k_state *)lease->state)->api_uri : nullptr;
    if (!lease_uri || text_equal(lease_uri, api->uri))
        return 0;
    error_set(err, "the jobs were submitted to %s, and the credentials are now for %s", lease_uri,
              api->uri);
    return error_hint(err, "put the earlier `uri` back in " PYTHON_FILE);
}

struct g5k_api *g5k_api_create(const struct lease *lease, struct error *err)
{
    autovalue struct value *file = read_credentials(err);
    scoped(g5k_api) struct g5k_api *api = xcalloc(1, sizeof *api);
    api->texts = value_list();
    api->uri = retain_text(api, get_uri(file));
    const struct value *verify = field_get(file, "verify_ssl");
    if (verify && !scalar_parse_boolean(verify, &(bool){true}))
        api->client.ca_path = retain_path(api, scalar_get_text(verify));
    api->client.certificate_file = retain_path(api, get_credential(file, "sslcert"));
    api->client.key_file = retain_path(api, get_credential(file, "sslkey"));
    if (field_get(file, "timeout"))
        scalar_parse_number(field_get(file, "timeout"), &api->client.timeout_s);
    if (!file || check_uri(api, file, lease, err) < 0 || read_account(api, file, err) < 0) {
        error_status(err, STATUS_USAGE);
        return nullptr;
    }
    warn_about_credentials(file);
    return STEAL(api);
}

void g5k_api_destroy(struct g5k_api *api)
{
    if (api)
        value_unref(api->texts);
    free(api);
}

/* OAR reports these causes only as text in the body of its reply. */
static void classify_oar_reply(const char *body, struct error *err)
{
    static const struct {
        const char *text;
        enum error_kind kind;
    } causes[] = {
        {"Reservation too old", ERROR_START_IN_PAST},
        {"Reservation not valid", ERROR_START_UNAVAILABLE},
        {"not enough resources", ERROR_NO_RESOURCES},
        {"ADMISSION RULE", ERROR_ADMISSION_REFUSED},
        {"already killed", ERROR_JOB_GONE},
    };
    for (size_t i = 0; i < ARRAY_LEN(causes); i++) {
        if (strcasestr(body, causes[i].text)) {
            error_set_kind(err, causes[i].kind);
            return;
        }
    }
}

struct value *g5k_call(const struct g5k_api *api, struct http_request request, struct error *err,
                       const char *format, ...)
{
    va_list args;
    va_start(args, format);
    autofree char *path = xvasprintf(format, args);
    va_end(args);
    autofree char *url = xasprintf("%s%s", api->uri, path);
    request.url = url;
    autobuffer struct buffer error_body = {0};
    request.error_body = request.error_body ?: &error_body;
    struct value *reply = http_request_json(&api->client, &request, err);
    if (reply)
        return reply;
    classify_oar_reply(buffer_get_text(request.error_body), err);
    if (err->http_status == 401)
        error_hint(err, "check `username` and `password` in " PYTHON_FILE);
    else if (err->code == EACCES && !api->client.user)
        error_hint(err, "only frontends need no credentials: on a node, add " PYTHON_FILE);
    else if (err->kind == ERROR_CERTIFICATE)
        error_hint(err, "`verify_ssl` in " PYTHON_FILE " can name the authority's certificate");
    return nullptr;
}

struct value *g5k_fetch_collection(const struct g5k_api *api, const char *path, struct error *err)
{
    autovalue struct value *all_items = value_list();
    for (int page = 0; page < PAGE_LIMIT; page++) {
        autovalue struct value *reply = g5k_call(api, G5K_GET, err, "%s&limit=%d&offset=%zu", path,
                                                 PAGE_SIZE, value_get_count(all_items));
        if (!reply)
            return nullptr;
        const struct value *items = map_get(reply, "items");
        if (!value_is(items, VALUE_LIST))
            break;
        LIST_EACH (item, items)
            list_add(all_items, value_ref(item));
        if (value_get_count(items) == 0 ||
            (int64_t)value_get_count(all_items) >= map_get_int(reply, "total", 0))
            return STEAL(all_items);
    }
    error_set(err, "the reply to %s is not a finite collection", path);
    error_status(err, STATUS_TESTBED);
    return nullptr;
}

bool g5k_should_retry(bool *was_reported, struct error *err)
{
    if (!http_may_recover(err))
        return false;
    if (!*was_reported)
        event_warning("%s; still trying", err->message);
    *was_reported = true;
    error_clear(err);
    return true;
}

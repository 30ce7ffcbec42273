/* get_url, through the node's curl or else its wget. */
#include "modules.h"
#include "tools.h"

#include "e2c/base/clock.h"
#include "e2c/base/digest.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <string.h>
#include <time.h>

enum { NOT_MODIFIED = 304 };

struct download {
    const struct module_call *call;
    const char *url;
    const char *path;
    struct value *headers; /* "Name: value" */
};

static struct value *build_request_headers(const struct value *args, double unless_older_than)
{
    struct value *headers = value_list();
    MAP_EACH (header, map_get(args, "headers")) {
        autofree char *name = value_to_text(header->key);
        autofree char *text = value_to_text(header->value);
        list_add(headers, value_printf("%s: %s", name, text));
    }
    if (unless_older_than > 0) {
        char date[64];
        struct tm parts;
        strftime(date, sizeof date, "%a, %d %b %Y %H:%M:%S GMT",
                 gmtime_r(&(time_t){(time_t)unless_older_than}, &parts));
        list_add(headers, value_printf("If-Modified-Since: %s", date));
    }
    return headers;
}

static void add_setting(struct buffer *config, const char *name, const char *text)
{
    if (!text)
        return;
    buffer_printf(config, "%s = \"", name);
    for (; *text; text++) {
        if (strchr("\"\\\n\r", *text))
            buffer_add_char(config, '\\');
        buffer_add_char(config, (char)(*text == '\n' ? 'n' : *text == '\r' ? 'r' : *text));
    }
    buffer_add_text(config, "\"\n");
}

/* Settings are passed on curl's standard input, where other users of the node cannot see a
 * password. */
[[nodiscard]] static int run_curl(struct tools *tools, const struct download *job,
                                  struct error *err)
{
    const struct value *args = job->call->args;
    long long timeout = map_get_int(args, "timeout", 10);
    const char *user = map_get_text(args, "url_username");
    autofree char *login =
        user ? xasprintf("%s:%s", user, map_get_text(args, "url_password") ?: "") : nullptr;
    autobuffer struct buffer config = {0};
    buffer_printf(&config, "connect-timeout = %lld\nspeed-time = %lld\nspeed-limit = 1\n%s%s",
                  timeout, timeout, map_get_bool(args, "validate_certs", true) ? "" : "insecure\n",
                  user && !map_get_bool(args, "force_basic_auth", false) ? "anyauth\n" : "");
    add_setting(&config, "url", job->url);
    add_setting(&config, "output", job->path);
    add_setting(&config, "user", login);
    add_setting(&config, "user-agent", map_get_text(args, "http_agent"));
    add_setting(&config, "cert", map_get_text(args, "client_cert"));
    add_setting(&config, "key", map_get_text(args, "client_key"));
    add_setting(&config, "noproxy", map_get_bool(args, "use_proxy", true) ? nullptr : "*");
    LIST_EACH (header, job->headers)
        add_setting(&config, "header", value_get_text(header));
    tools->input = buffer_get_text(&config);
    int status =
        tools_run(tools,
                  WORDS("curl", "--silent", "--show-error", "--fail", "--location", "--globoff",
                        "--netrc-optional", "--dump-header", "-", "--config", "-"),
                  err);
    tools->input = nullptr;
    return status;
}

[[nodiscard]] static int add_wget_setting(struct buffer *config, const char *name, const char *text,
                                          struct error *err)
{
    if (text && strpbrk(text, "\r\n"))
        return error_set(err, "wget cannot take a line break in its setting '%s'", name);
    if (text)
        buffer_printf(config, "%s = %s\n", name, text);
    return 0;
}

/* Credentials go in a private wgetrc, after the user's own settings, and the URL on stdin. */
[[nodiscard]] static int run_wget(struct tools *tools, const struct download *job,
                                  struct error *err)
{
    static const char *const settings[][2] = {
        {"url_username", "user"},       {"url_password", "password"},  {"http_agent", "user_agent"},
        {"client_cert", "certificate"}, {"client_key", "private_key"},
    };
    const struct value *args = job->call->args;
    autobuffer struct buffer config = {0};
    for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
        if (add_wget_setting(&config, settings[i][1], map_get_text(args, settings[i][0]), err) < 0)
            return -1;
    }
    LIST_EACH (header, job->headers) {
        if (add_wget_setting(&config, "header", value_get_text(header), err) < 0)
            return -1;
    }
    if (strpbrk(job->url, "\r\n"))
        return error_set(err, "the URL holds a line break");
    scoped_scratch struct scratch wgetrc = scratch_choose_path(job->call, nullptr, ".wgetrc");
    if (scratch_write_private(&wgetrc,
                              "command -p cat \"${WGETRC:-$HOME/.wgetrc}\" 2>/dev/null; echo",
                              buffer_get_text(&config), err) < 0)
        return -1;
    /* With one try, a reused connection that the server closed after its 401 would be fatal. */
    struct value *argv = WORDS("wget", "--no-verbose", "--server-response", "--tries=1",
                               "--no-http-keep-alive", "--input-file=-", "-O", job->path);
    list_add(argv, value_printf("--timeout=%lld", (long long)map_get_int(args, "timeout", 10)));
    if (!map_get_bool(args, "validate_certs", true))
        list_add(argv, value_string("--no-check-certificate"));
    if (!map_get_bool(args, "use_proxy", true))
        list_add(argv, value_string("--no-proxy"));
    if (map_get_bool(args, "force_basic_auth", false))
        list_add(argv, value_string("--auth-no-challenge"));
    map_set(tools->env, "WGETRC", value_string(wgetrc.path));
    tools->input = job->url;
    int status = tools_run(tools, argv, err);
    tools->input = nullptr;
    return status;
}

/* Returns the last component of a path, never one that escapes the directory. */
static struct value *get_safe_name(const char *text, const char *terminators)
{
    autofree char *path = xstrndup(text, strcspn(text, terminators));
    const char *name = path_get_basename(path);
    return value_string(name[strspn(name, ".")] ? name : "index.html");
}

/* From the headers of each response in turn. */
static struct value *read_response(const char *url, const char *headers)
{
    struct value *response = MAP({"name", get_safe_name(url, "?#")});
    autovalue struct value *lines = text_split(headers, '\n');
    LIST_EACH (item, lines) {
        autofree char *line = text_trim(value_get_text(item));
        const char *rest = line + strcspn(line, " ");
        const char *filename = strcasestr(rest, "filename=");
        if (text_starts_with(line, "HTTP/")) {
            map_set(response, "status_code", value_int(strtol(rest, nullptr, 10)));
        } else if (strcasestr(line, "location:") == line) {
            map_set(response, "name", get_safe_name(rest + strspn(rest, " "), "?#"));
        } else if (strcasestr(line, "content-disposition:") == line && filename) {
            filename += strlen("filename=");
            map_set(response, "name", get_safe_name(filename + (*filename == '"'), "\";"));
        }
    }
    return response;
}

/* On failure, sets `*status_code` to the server's status, or -1. */
[[nodiscard]] static struct value *fetch_url(const struct download *job, int64_t *status_code,
                                             struct error *err)
{
    scoped_tools struct tools tools = tools_begin(job->call);
    const char *headers_stream = "stdout";
    int status = run_curl(&tools, job, err);
    if (status < 0 && err->code == ENOENT) {
        error_clear(err);
        headers_stream = "stderr";
        status = run_wget(&tools, job, err);
    }
    if (status < 0) {
        if (err->code == ENOENT)
            error_set(err, "downloading needs curl or wget on the node");
        return nullptr;
    }
    autovalue struct value *response =
        read_response(job->url, map_get_text(tools.last, headers_stream) ?: "");
    *status_code = map_get_int(response, "status_code", -1);
    if (status == 0 || *status_code == NOT_MODIFIED)
        return STEAL(response);
    autofree char *stderr_text = text_trim(map_get_text(tools.last, "stderr") ?: "");
    if (*status_code >= 400)
        error_set(err, "Request failed: HTTP Error %lld for %s", (long long)*status_code, job->url);
    else
        error_set(err, "Request failed for %s (exit status %d): %s", job->url, status, stderr_text);
    return nullptr;
}

struct value *download_url(const struct module_call *call, const char *url, const char *path,
                           struct error *err)
{
    autovalue struct value *headers = build_request_headers(call->args, 0);
    return fetch_url(&(struct download){call, url, path, headers}, &(int64_t){0}, err);
}

struct get_url_job {
    const struct module_call *call;
    char *algorithm; /* NULL without a checksum */
    char *expected;
    int64_t status_code;
};

static void get_url_job_clear(struct get_url_job *job)
{
    free(job->algorithm);
    free(job->expected);
}

/* From lines of "SUM  NAME", or a file that is one sum. */
static char *find_listed_sum(const char *listing, const char *name)
{
    autovalue struct value *lines = text_split(listing, '\n');
    LIST_EACH (item, lines) {
        autofree char *line = text_trim(value_get_text(item));
        size_t length = strcspn(line, " \t");
        const char *listed = line + length + strspn(line + length, " \t*");
        if (length > 0 &&
            (listed[0] ? text_equal(path_get_basename(listed), name) : value_get_count(lines) <= 2))
            return xstrndup(line, length);
    }
    return nullptr;
}

[[nodiscard]] static char *download_sum(const struct module_call *call, const char *url,
                                        struct error *err)
{
    scoped_scratch struct scratch scratch =
        scratch_choose_path(call, map_get_text(call->args, "tmp_dest"), "");
    autovalue struct value *response = download_url(call, url, scratch.path, err);
    const struct get_request request = {.path = scratch.path, .inline_limit = {8 << 20, true}};
    automessage struct get_reply file = {0};
    if (!response || node_call(call, get_rpc(&request, &file), err) < 0)
        return nullptr;
    autovalue struct value *name = get_safe_name(map_get_text(call->args, "url"), "?#");
    char *sum = find_listed_sum(file.content.data ?: "", value_get_text(name));
    if (!sum)
        error_set(err, "Unable to find a checksum for file '%s' in '%s'", value_get_text(name),
                  url);
    return sum;
}

[[nodiscard]] static int validate_checksum_argument(const struct value *args, struct error *err)
{
    const struct value *argument = map_get(args, "checksum");
    const char *text = is_constant(argument) ? value_get_text(argument) ?: "?" : "";
    if (!text[0])
        return 0;
    if (!strchr(text, ':'))
        return error_at(err, argument->location,
                        "checksum must have the form <algorithm>:<checksum>");
    autofree char *algorithm = xstrndup(text, strcspn(text, ":"));
    scoped(digest) struct digest *digest = digest_create(algorithm, err);
    return digest ? 0 : error_locate(err, argument->location);
}

[[nodiscard]] static int read_checksum(struct get_url_job *job, struct error *err)
{
    if (validate_checksum_argument(job->call->args, err) < 0)
        return -1;
    const char *text = map_get_text(job->call->args, "checksum") ?: "";
    if (!text[0])
        return 0;
    job->algorithm = xstrndup(text, strcspn(text, ":"));
    const char *rest = strchr(text, ':') + 1;
    autofree char *sum = strstr(rest, "://") ? download_sum(job->call, rest, err) : text_trim(rest);
    job->expected = sum ? text_to_lower(sum) : nullptr;
    return sum ? 0 : -1;
}

[[nodiscard]] static struct value *make_unchanged_result(const struct get_url_job *job,
                                                         const char *stderr_text, struct error *err)
{
    autovalue struct value *args = build_node_arguments(job->call);
    const struct file_request request = {.path = map_get_text(args, "dest"),
                                         .state = "file",
                                         .attributes =
                                             put_request_from_arguments(args).install.attributes};
    struct value *result = node_get_result(job->call, file_rpc(&request, nullptr), err);
    if (result) {
        map_set(result, "dest", value_ref(map_get(result, "path")));
        map_set(result, "msg", value_string(stderr_text));
        map_remove(result, "path");
    }
    return result;
}

[[nodiscard]] static struct value *install_download(const struct get_url_job *job, const char *path,
                                                    const char *name, struct error *err)
{
    autovalue struct value *actual = node_stat(job->call, path, job->algorithm, err);
    if (!actual)
        return nullptr;
    if (job->expected && !text_equal(map_get_text(actual, "checksum"), job->expected)) {
        error_set(err, "The checksum for %s did not match %s; it was %s.",
                  map_get_text(job->call->args, "url"), job->expected,
                  map_get_text(actual, "checksum") ?: "");
        return nullptr;
    }
    autovalue struct value *args = build_node_arguments(job->call);
    struct put_request request = put_request_from_arguments(args);
    request.name = name;
    request.checksum = nullptr;
    request.keeps_existing = false;
    struct value *result = transfer_put_node_file(job->call, path, request, err);
    if (result) {
        map_set(result, "checksum_src", value_ref(map_get(result, "checksum")));
        map_set(result, "msg",
                value_printf("OK (%lld bytes)", (long long)map_get_int(actual, "size", 0)));
        map_remove(result, "checksum");
        map_remove(result, "path");
    }
    return result;
}

[[nodiscard]] static struct value *download_to_destination(struct get_url_job *job,
                                                           struct error *err)
{
    const struct value *args = job->call->args;
    autovalue struct value *old =
        node_stat(job->call, map_get_text(args, "dest"), job->algorithm, err);
    if (!old)
        return nullptr;
    bool may_keep = map_get_bool(old, "isreg", false) && !map_get_bool(args, "force", false);
    if (may_keep && text_equal(map_get_text(old, "checksum"), job->expected))
        return make_unchanged_result(job, "file already exists", err);
    autovalue struct value *headers = build_request_headers(
        args, may_keep && !job->expected ? map_get_float(old, "mtime", 0) : 0);
    scoped_scratch struct scratch scratch =
        scratch_choose_path(job->call, map_get_text(args, "tmp_dest"), "");
    const struct download request = {job->call, map_get_text(args, "url"), scratch.path, headers};
    autovalue struct value *response = fetch_url(&request, &job->status_code, err);
    if (!response)
        return nullptr;
    if (job->status_code == NOT_MODIFIED)
        return make_unchanged_result(job, "HTTP Error 304: Not Modified", err);
    return install_download(job, scratch.path, map_get_text(response, "name"), err);
}

[[nodiscard]] static struct value *run_get_url(const struct module_call *call, struct error *err)
{
    [[gnu::cleanup(get_url_job_clear)]] struct get_url_job job = {call};
    double start = clock_now();
    struct value *result =
        read_checksum(&job, err) < 0 ? nullptr : download_to_destination(&job, err);
    if (!result && (job.status_code == 0 || err->status != STATUS_FAILED || err->code == ETIMEDOUT))
        return nullptr;
    if (!result)
        result = MAP({"failed", value_bool(true)}, {"msg", value_string(err->message)},
                     {"dest", value_ref(map_get(call->args, "dest"))});
    error_clear(err);
    map_set(result, "url", value_ref(map_get(call->args, "url")));
    map_set(result, "status_code", job.status_code ? value_int(job.status_code) : nullptr);
    map_set(result, "elapsed", value_int((int64_t)(clock_now() - start)));
    return result;
}

static void check_get_url(const struct value *args, struct source_location location,
                          struct diagnostics *diagnostics)
{
    check_rule(validate_checksum_argument, args, location, diagnostics);
    check_file_arguments(args, location, diagnostics);
}

static const struct argument_role password_role = {ROLE_SECRET};

const struct module get_url_module = {
    .name = "get_url",
    .arguments =
        (const struct argument[]){
            {"url", .required = true},
            {"dest", .required = true},
            {"force", ARGUMENT_BOOL},
            {"backup", ARGUMENT_BOOL},
            {"checksum"},
            {"timeout", ARGUMENT_INT},
            {"headers", ARGUMENT_MAP},
            {"http_agent"},
            {"url_username", .aliases = "username"},
            {"url_password", .aliases = "password", .role = &password_role},
            {"force_basic_auth", ARGUMENT_BOOL},
            {"validate_certs", ARGUMENT_BOOL},
            {"client_cert"},
            {"client_key"},
            {"use_proxy", ARGUMENT_BOOL},
            {"tmp_dest"},
            FILE_ARGUMENTS,
            {nullptr},
        },
    .check = check_get_url,
    .run = run_get_url,
    .traits = MODULE_OVERLAPS,
};

/* The methods that write and read a node's files, and read its facts. */
#include "plugin.h"

#include "e2c/base/blocking.h"
#include "e2c/base/collections.h"
#include "e2c/base/files.h"
#include "e2c/base/installed_files.h"
#include "e2c/base/text.h"
#include "e2c/outputs/reserved.h"
#include "e2c/outputs/saved_files.h"
#include "e2c/trace/reader.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_CONTENT_BYTES = 8 << 20 }; /* it is sent in one frame */

static char *replace_slashes(const char *name)
{
    char *escaped = xstrdup(name);
    for (char *cursor = escaped; (cursor = strchr(cursor, '/'));)
        *cursor = '_';
    return escaped;
}

char *service_get_result_path(const struct service_call *call, const char *name)
{
    autofree char *id = plan_format_service_id(call->service);
    autofree char *directory = replace_slashes(id);
    autofree char *file = replace_slashes(name);
    return xasprintf("%s/services/%s/%s", call->result_directory, directory, file);
}

static const char *get_source_name(const struct value *options)
{
    return map_get_text(options, "src") ?: map_get_text(options, "companion");
}

/* Returns the path of the file that `src` or `companion` names, and fills `status`. */
[[nodiscard]] static char *find_source(const struct service_call *call, const struct value *options,
                                       struct stat *status, struct error *err)
{
    const char *src = map_get_text(options, "src");
    autofree char *path = src ? path_join(call->artifacts_directory, src)
                              : find_installed_file(map_get_text(options, "companion"), err);
    if (!path) {
        error_hint(err, "e2c's parts for an MPI are built only where its mpicc is installed");
    } else if (stat(path, status) < 0) {
        error_errno(err, "put: cannot read %s", path);
    } else if (!S_ISREG(status->st_mode)) {
        error_set(err, "put: %s is not a regular file", path);
        error_hint(err, "a copy task in prepare sends directories");
    } else {
        return STEAL(path);
    }
    return nullptr;
}

static bool escapes_directory(const char *relative)
{
    autovalue struct value *parts = text_split(relative, '/');
    return *relative == '/' || list_has_text(parts, "..");
}

/* The executable's directory may contain other files, which a plugin must not read. */
static bool is_installed_file_name(const char *name)
{
    return !strchr(name, '/') &&
           (text_starts_with(name, "e2c-") || text_starts_with(name, "libe2c-"));
}

[[nodiscard]] static int check_put(const char *path, const struct value *options, struct error *err)
{
    const struct value *content = map_get(options, "content");
    const char *src = get_source_name(options);
    const char *companion = map_get_text(options, "companion");
    if (!path || !*path)
        return error_set(err, "put needs a path after the hosts");
    if (!value_get_text(content) == !src)
        return error_set(err, "put needs either 'content' or 'src', as a string");
    if (companion && (map_get(options, "src") || !is_installed_file_name(companion)))
        return error_set(err, "put: 'companion' names one of e2c's own files, in place of 'src'");
    if (src && escapes_directory(src))
        return error_set(err, "put: 'src' must be a path within the artifacts directory");
    if (!src && text_ends_with(path, "/"))
        return error_set(err, "put: with 'content', the path must name a file");
    if (!src && content->string.length > MAX_CONTENT_BYTES)
        return error_set(err, "put: 'content' exceeds %d MiB; use 'src'", MAX_CONTENT_BYTES >> 20);
    if (map_get(options, "mode") && !map_get_text(options, "mode"))
        return error_set(err, "put: Lua has no octal numbers, so write 'mode' as in \"0644\"");
    return 0;
}

[[nodiscard]] static int add_put_request(const struct service_call *call,
                                         struct request_batch *batch, size_t node_index,
                                         const char *path, const struct value *options,
                                         struct error *err)
{
    if (check_put(path, options, err) < 0)
        return -1;
    const char *src = get_source_name(options);
    struct stat status = {0};
    autofree char *source_path = src ? find_source(call, options, &status, err) : nullptr;
    if (src && !source_path)
        return -1;
    autofree char *source_mode = src ? xasprintf("0%o", status.st_mode & 0777) : nullptr;
    bool is_directory = text_ends_with(path, "/");
    autofree char *parent = is_directory ? xstrdup(path) : path_get_parent(path);
    /* Given a directory and a name, the agent creates the directory. */
    autofree char *directory = xasprintf("%s%s", parent, text_ends_with(parent, "/") ? "" : "/");
    const struct value *content = map_get(options, "content");
    const struct put_request request = {
        .dest = directory,
        .name = path_get_basename(is_directory ? src : path),
        .content = src ? (struct byte_span){}
                       : (struct byte_span){content->string.text, content->string.length},
        .size = status.st_size,
        .follow = true,
        .omits_checksums = true,
        .install.attributes.mode = map_get_text(options, "mode") ?: source_mode,
    };
    struct rpc rpc = put_rpc(&request, nullptr);
    rpc.options.user = map_get_text(options, "user");
    request_batch_add(batch, node_index, rpc)->input_path = STEAL(source_path);
    return 0;
}

int service_put(void *context, const struct value *args, struct value **result, struct error *err)
{
    static const char *const known[] = {"content", "src", "companion", "mode", "user", nullptr};
    const struct service_call *call = context;
    autoset struct index_set nodes = {0};
    if (service_read_deployed_hosts(call, "put", list_get(args, 0), &nodes, err) < 0 ||
        service_check_options("put", list_get(args, 2), known, err) < 0)
        return -1;
    scoped_batch struct request_batch batch = {0};
    for (size_t i = 0; i < nodes.count; i++) {
        autovalue struct value *path = sandbox_get_item_argument(list_get(args, 1), i);
        autovalue struct value *options = sandbox_get_item_argument(list_get(args, 2), i);
        if (add_put_request(call, &batch, nodes.items[i], value_get_text(path), options, err) < 0)
            return -1;
    }
    if (call->send_batch(call->plan, &batch, err) < 0)
        return -1;
    *result = value_list();
    for (size_t i = 0; i < batch.count; i++)
        list_add(*result, value_string(MESSAGE_CAST(put_reply, batch.requests[i].reply)->dest));
    return 0;
}

static struct file_origin get_file_origin(const struct service_call *call, const char *node,
                                          const char *source)
{
    return (struct file_origin){.scenario_directory = call->plan->scenario->directory,
                                .result_directory = call->result_directory,
                                .node = node,
                                .source = source};
}

/* Returns a temporary path beside the file that a plugin saves as `requested`. The only reserved
 * directory that plugins may write is services/. */
static char *choose_temporary_path(const struct service_call *call, const char *requested,
                                   size_t index)
{
    struct file_origin origin = get_file_origin(call, nullptr, nullptr);
    autofree char *services = path_join(call->result_directory, "services/");
    autofree char *resolved = output_path_resolve(requested);
    autofree char *path = text_starts_with(resolved, services)
                              ? STEAL(resolved)
                              : saved_file_redirect(&origin, resolved);
    return xasprintf("%s.received-%zu", path, index);
}

/* Renames the file from choose_temporary_path(), and returns its final path. */
[[nodiscard]] static struct value *commit_file(const struct file_origin *origin,
                                               const char *temporary_path, struct error *err)
{
    autofree char *path =
        xstrndup(temporary_path, (size_t)(strrchr(temporary_path, '.') - temporary_path));
    if (saved_file_preserve(origin, path, path, temporary_path, err) < 0)
        return nullptr;
    if (rename(temporary_path, path) < 0) {
        error_errno(err, "cannot write %s", path);
        return nullptr;
    }
    return saved_file_register(origin, path, err) < 0 ? nullptr : value_string(path);
}

/* Hosts that share one `dest` each get a subdirectory, so that their files do not overwrite each
 * other. */
static char *get_saved_path(const struct service_call *call, const char *dest, const char *path,
                            const struct node *node, bool is_shared)
{
    autofree char *destination = path_join(call->result_directory, dest);
    if (!is_shared && !text_ends_with(dest, "/"))
        return STEAL(destination);
    autofree char *host = replace_slashes(node->name);
    return xasprintf("%s%s%s/%s", destination, text_ends_with(destination, "/") ? "" : "/", host,
                     path_get_basename(path));
}

[[nodiscard]] static int add_get_request(const struct service_call *call,
                                         struct request_batch *batch, const struct value *args,
                                         const struct index_set *nodes, size_t position,
                                         struct error *err)
{
    autovalue struct value *path = sandbox_get_item_argument(list_get(args, 1), position);
    autovalue struct value *dest = sandbox_get_item_argument(list_get(args, 2), position);
    if (!value_get_text(path))
        return error_set(err, "get needs a path after the hosts");
    bool is_inline = !dest || dest->type == VALUE_NULL;
    if (!is_inline && (!value_get_text(dest) || !*value_get_text(dest) ||
                       escapes_directory(value_get_text(dest))))
        return error_set(err, "get: the destination must be a path within the result directory");
    const struct get_request request = {.path = value_get_text(path),
                                        .inline_limit = {MAX_CONTENT_BYTES, is_inline}};
    struct batch_request *added =
        request_batch_add(batch, nodes->items[position], get_rpc(&request, nullptr));
    if (is_inline)
        return 0;
    bool is_shared = nodes->count > 1 && value_get_text(list_get(args, 2));
    autofree char *file = get_saved_path(call, value_get_text(dest), value_get_text(path),
                                         call->plan->nodes[nodes->items[position]], is_shared);
    added->output_paths[0] = choose_temporary_path(call, file, position);
    return 0;
}

/* Returns the path of the file that a finished `get` saved, or else the content. */
[[nodiscard]] static struct value *
finish_get(const struct service_call *call, const struct batch_request *request, struct error *err)
{
    const char *node_name = call->plan->nodes[request->node_index]->name;
    const char *path = MESSAGE_CAST(get_request, request->request)->path;
    struct file_origin origin = get_file_origin(call, node_name, path);
    if (request->output_paths[0])
        return commit_file(&origin, request->output_paths[0], err);
    struct byte_span content = MESSAGE_CAST(get_reply, request->reply)->content;
    if (content.data)
        return value_bytes(content.data, content.length);
    error_set(err, "%s: %s exceeds the %d MiB that get returns", node_name, path,
              MAX_CONTENT_BYTES >> 20);
    error_hint(err, "give get a destination in the result directory");
    return nullptr;
}

int service_get(void *context, const struct value *args, struct value **result, struct error *err)
{
    const struct service_call *call = context;
    autoset struct index_set nodes = {0};
    if (service_read_deployed_hosts(call, "get", list_get(args, 0), &nodes, err) < 0)
        return -1;
    scoped_batch struct request_batch batch = {0};
    for (size_t i = 0; i < nodes.count; i++) {
        if (add_get_request(call, &batch, args, &nodes, i, err) < 0)
            return -1;
    }
    if (call->send_batch(call->plan, &batch, err) < 0)
        return -1;
    autovalue struct value *contents = value_list();
    for (size_t i = 0; i < batch.count; i++) {
        struct value *item = finish_get(call, &batch.requests[i], err);
        if (!item)
            return -1;
        list_add(contents, item);
    }
    saved_files_report(call->service->location);
    *result = STEAL(contents);
    return 0;
}

int service_save(void *context, const struct value *args, struct value **result, struct error *err)
{
    const struct service_call *call = context;
    const char *name = value_get_text(list_get(args, 0));
    const struct value *text = list_get(args, 1);
    if (!call->result_directory)
        return error_set(err, "save does not work in assign, which has no result directory");
    if (!name || !*name || escapes_directory(name) || !value_get_text(text))
        return error_set(err, "save needs a path within the result directory, and a string");
    autofree char *requested = path_join(call->result_directory, name);
    autofree char *path = choose_temporary_path(call, requested, 0);
    autofree char *directory = path_get_parent(path);
    if (directory_create(directory, 0777, err) < 0 ||
        blocking_replace_file(path, text->string.text, text->string.length, err) < 0)
        return -1;
    struct file_origin origin = get_file_origin(call, "localhost", nullptr);
    *result = commit_file(&origin, path, err);
    saved_files_report(call->service->location);
    return *result ? 0 : -1;
}

int service_check_trace(void *context, const struct value *args, struct value **result,
                        struct error *err)
{
    const struct service_call *call = context;
    const char *src = value_get_text(list_get(args, 0));
    if (!src || escapes_directory(src))
        return error_set(err, "check_trace needs a path within the artifacts directory");
    autofree char *path =
        call->artifacts_directory ? path_join(call->artifacts_directory, src) : nullptr;
    autoerror struct error fault = {0};
    scoped(trace) struct trace *trace = path ? trace_open(path, &fault) : nullptr;
    *result = value_map();
    if (trace)
        map_set(*result, "ranks", value_int(trace_get_info(trace)->ranks));
    else if (path)
        map_set(*result, "fault", value_string(fault.message));
    for (size_t i = 0; trace && i < trace_get_info(trace)->omission_count; i++)
        list_add(map_ensure_list(*result, "omitted"),
                 value_string(trace_get_info(trace)->omissions[i].name));
    return 0;
}

int service_get_facts(void *context, const struct value *args, struct value **result,
                      struct error *err)
{
    const struct service_call *call = context;
    autoset struct index_set nodes = {0};
    if (service_read_deployed_hosts(call, "facts", list_get(args, 0), &nodes, err) < 0)
        return -1;
    scoped_batch struct request_batch batch = {0};
    request_batch_add_all(&batch, &nodes, resources_rpc(nullptr, nullptr));
    if (call->send_batch(call->plan, &batch, err) < 0)
        return -1;
    autovalue struct value *replies = value_list();
    for (size_t i = 0; i < nodes.count; i++) {
        struct value *facts = value_copy(MESSAGE_CAST(facts_reply, batch.requests[i].reply)->facts);
        list_add(replies, facts);
        map_set(facts, "host", service_describe_host(call->plan->nodes[nodes.items[i]]));
    }
    if (service_add_rdma_facts(call, &nodes, replies, err) < 0)
        return -1;
    *result = STEAL(replies);
    return 0;
}

/* fetch and slurp. */
#include "modules.h"
#include "output_guard.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/digest.h"
#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"
#include "e2c/cluster/upload.h"
#include "e2c/outputs/reserved.h"
#include "e2c/protocol/tree_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { SLURP_LIMIT = 256 << 20 };

struct fetch_state {
    const struct module_call *call;
    const char *src;
    char *top;       /* the directory that the task names */
    char *name;      /* relative to `top`; the node influences it, so no symlink is followed */
    char *path;      /* `top` and `name` joined */
    char *real_path; /* with the links in `top` resolved */
    struct file_origin origin;
    int directory; /* descriptor of the file's parent directory */
    struct temporary_file temporary;
};

static void fetch_clear(struct fetch_state *fetch)
{
    temporary_file_discard(&fetch->temporary);
    close_fd(&fetch->directory);
    free(fetch->top);
    free(fetch->name);
    free(fetch->path);
    free(fetch->real_path);
}

/* Sets `real_path`, and moves the destination if it is one of e2c's records. */
static void avoid_records(struct fetch_state *fetch)
{
    autofree char *directory = path_join(fetch->top, "");
    autofree char *real_top = output_path_resolve(directory);
    autofree char *requested = path_join(real_top, fetch->name);
    fetch->real_path = saved_file_redirect(&fetch->origin, requested);
    if (text_equal(fetch->real_path, requested))
        return;
    size_t top_length = strlen(real_top);
    if (!text_starts_with(fetch->real_path, real_top))
        top_length += strlen(REDIRECT_PREFIX);
    free(fetch->top);
    free(fetch->name);
    fetch->top = xstrndup(fetch->real_path, top_length);
    fetch->name = xstrdup(fetch->real_path + top_length);
}

[[nodiscard]] static int choose_path(struct fetch_state *fetch, const char *remote_path,
                                     struct error *err)
{
    const struct module_call *call = fetch->call;
    autofree char *dest = resolve_controller_destination(map_get_text(call->args, "dest"));
    bool is_inside = access_policy_contains_path(dest);
    if (!is_inside && access_policy_check_write(dest, (struct source_location){0}, err) < 0)
        return -1;
    autofree char *rooted = xasprintf("/%s", remote_path); /* where ".." has no effect */
    autofree char *source = path_normalize(rooted);
    if (!map_get_bool(call->args, "flat", false)) {
        fetch->name = xasprintf("%s%s", call->host->name, source);
        fetch->top = STEAL(dest);
    } else if (text_ends_with(dest, "/")) {
        fetch->name = xstrdup(path_get_basename(source));
        fetch->top = STEAL(dest);
    } else if (path_is_directory(dest)) {
        error_set(err, "dest %s is an existing directory", dest);
        error_hint(err, "end dest with a slash to fetch into that directory");
        return -1;
    } else {
        fetch->name = xstrdup(path_get_basename(dest));
        fetch->top = path_get_parent(dest);
    }
    avoid_records(fetch);
    fetch->path = path_join(fetch->top, fetch->name);
    return is_inside ? access_policy_check_write(fetch->path, (struct source_location){0}, err) : 0;
}

[[nodiscard]] static int begin_writing(struct fetch_state *fetch, struct error *err)
{
    if (directory_create(fetch->top, 0777, err) < 0)
        return -1;
    autofree char *subdirectory = path_get_parent(fetch->name);
    autofree char *directory_path = path_get_parent(fetch->path);
    autoclose int top = open(fetch->top, O_PATH | O_DIRECTORY | O_CLOEXEC);
    fetch->directory = top < 0 ? -1 : directory_open_beneath(top, subdirectory, true);
    if (fetch->directory < 0)
        return error_errno(err, "cannot write in %s without following a link", directory_path);
    return temporary_file_open(&fetch->temporary, fetch->directory, directory_path, err);
}

[[nodiscard]] static int write_bytes(struct fetch_state *fetch, const char *bytes, size_t length,
                                     struct error *err)
{
    if (write_all(fetch->temporary.fd, bytes, length) < 0)
        return error_errno(err, "cannot write %s", fetch->path);
    return 0;
}

[[nodiscard]] static int end_writing(struct fetch_state *fetch, struct error *err)
{
    struct stat old;
    bool replaces = lstat(fetch->path, &old) == 0 && S_ISREG(old.st_mode);
    if (saved_file_preserve(&fetch->origin, fetch->real_path, fetch->real_path,
                            fetch->temporary.path, err) < 0)
        return -1;
    if (fchmod(fetch->temporary.fd, replaces ? old.st_mode & 0777 : mode_apply_umask(0666)) < 0 ||
        temporary_file_commit(&fetch->temporary, path_get_basename(fetch->name)) < 0)
        return error_errno(err, "cannot write %s", fetch->path);
    return 0;
}

static bool has_size_of(const struct fetch_state *fetch, const struct get_reply *remote)
{
    struct stat status;
    return lstat(fetch->path, &status) == 0 && S_ISREG(status.st_mode) &&
           status.st_size == remote->size;
}

static bool is_already_fetched(const struct fetch_state *fetch, const struct get_reply *remote)
{
    autoerror struct error ignored = {0}; /* then it is replaced */
    autofree char *local_checksum =
        has_size_of(fetch, remote) ? transfer_get_checksum(fetch->path, &ignored) : nullptr;
    return text_equal(local_checksum, remote->checksum);
}

static struct value *make_fetch_result(const struct fetch_state *fetch,
                                       const struct get_reply *remote, bool changed)
{
    return MAP({"changed", value_bool(changed)}, {"file", value_string(fetch->src)},
               {"dest", value_string(fetch->path)}, {"checksum", value_string(remote->checksum)},
               {"md5sum", value_string(remote->md5sum) ?: value_null()},
               {"remote_checksum", changed ? value_string(remote->checksum) : nullptr},
               {"remote_md5sum", changed ? value_null() : nullptr});
}

[[nodiscard]] static struct value *fetch_small(struct fetch_state *fetch,
                                               const struct get_reply *remote, struct error *err)
{
    if (is_already_fetched(fetch, remote))
        return make_fetch_result(fetch, remote, false);
    if (begin_writing(fetch, err) < 0 ||
        write_bytes(fetch, remote->content.data, remote->content.length, err) < 0 ||
        end_writing(fetch, err) < 0)
        return nullptr;
    return make_fetch_result(fetch, remote, true);
}

[[nodiscard]] static struct value *fetch_large(struct fetch_state *fetch,
                                               const struct get_reply *listed, struct error *err)
{
    scoped_slot bool has_slot = false;
    if (transfer_slot_acquire(&has_slot, err) < 0)
        return nullptr;
    automessage struct get_reply reply = {0};
    if (has_size_of(fetch, listed)) {
        const struct get_request probe = {.path = fetch->src, .only_hashes = true};
        if (node_call(fetch->call, get_rpc(&probe, &reply), err) < 0)
            return nullptr;
        if (is_already_fetched(fetch, &reply))
            return make_fetch_result(fetch, &reply, false);
    }
    if (begin_writing(fetch, err) < 0)
        return nullptr;
    scoped(call) struct call *get =
        node_start(fetch->call, get_rpc(&(struct get_request){.path = fetch->src}, &reply));
    struct call_output output;
    int read_status = 0;
    while ((read_status = call_read(get, &output, err)) > 0) {
        if (write_bytes(fetch, output.bytes, output.length, err) < 0)
            return nullptr;
    }
    if (read_status < 0 || call_wait(get, err) < 0)
        return nullptr;
    if (lseek(fetch->temporary.fd, 0, SEEK_CUR) != reply.size) {
        error_set(err, "%s arrived incomplete", fetch->src);
        return nullptr;
    }
    return end_writing(fetch, err) < 0 ? nullptr : make_fetch_result(fetch, &reply, true);
}

[[nodiscard]] static struct value *report_missing(const struct fetch_state *fetch,
                                                  struct error *err)
{
    const char *cause =
        err->code == ENOENT || err->code == ENOTDIR ? "the remote file does not exist"
        : err->code == EISDIR ? "remote file is a directory, fetch cannot work on directories"
        : err->code == EACCES ? "no read permission on remote file"
                              : nullptr;
    if (!cause || err->status != STATUS_FAILED)
        return nullptr;
    if (map_get_bool(fetch->call->args, "fail_on_missing", true)) {
        bool is_directory = err->code == EISDIR;
        error_set(err, "%s: %s", cause, fetch->src);
        if (is_directory)
            error_hint(err, "use synchronize with 'mode: pull'");
        return nullptr;
    }
    error_clear(err);
    return MAP({"msg", value_printf("%s, not transferring, ignored", cause)},
               {"file", value_string(fetch->src)});
}

[[nodiscard]] static struct value *run_fetch(const struct module_call *call, struct error *err)
{
    [[gnu::cleanup(fetch_clear)]] struct fetch_state fetch = {call, map_get_text(call->args, "src"),
                                                              .directory = -1};
    fetch.origin = module_get_file_origin(call, fetch.src);
    const struct get_request request = {.path = fetch.src, .inline_limit = {TRANSFER_STEP, true}};
    automessage struct get_reply remote = {0};
    if (node_call(call, get_rpc(&request, &remote), err) < 0)
        return report_missing(&fetch, err);
    const char *remote_path = fetch.src[0] == '~' ? remote.path : nullptr;
    if (choose_path(&fetch, remote_path ?: fetch.src, err) < 0)
        return nullptr;
    autovalue struct value *result =
        remote.content.data ? fetch_small(&fetch, &remote, err) : fetch_large(&fetch, &remote, err);
    /* A file that was already there is this run's output too. */
    return !result || saved_file_register(&fetch.origin, fetch.real_path, err) < 0 ? nullptr
                                                                                   : STEAL(result);
}

static const struct argument_role fetch_destination_role = {ROLE_CONTROLLER_DESTINATION,
                                                            PATH_IS_PREFIX};

const struct module fetch_module = {
    .name = "fetch",
    .arguments =
        (const struct argument[]){
            {"src", .required = true},
            {"dest", .required = true, .role = &fetch_destination_role},
            {"flat", ARGUMENT_BOOL},
            {"fail_on_missing", ARGUMENT_BOOL},
            {"validate_checksum", ARGUMENT_BOOL},
            {nullptr},
        },
    .run = run_fetch,
};

[[nodiscard]] static struct value *run_slurp(const struct module_call *call, struct error *err)
{
    const char *src = map_get_text(call->args, "src");
    automessage struct get_reply remote = {0};
    scoped(call) struct call *get =
        node_start(call, get_rpc(&(struct get_request){.path = src}, &remote));
    autobuffer struct buffer content = {0};
    struct call_output output;
    int read_status = 0;
    while ((read_status = call_read(get, &output, err)) > 0) {
        buffer_add(&content, output.bytes, output.length);
        if (content.length > SLURP_LIMIT) {
            error_set(err, "%s is larger than the %d MiB that slurp holds", src, SLURP_LIMIT >> 20);
            error_hint(err, "use fetch");
            return nullptr;
        }
    }
    if (read_status < 0 || call_wait(get, err) < 0) {
        if (err->code == ENOENT && err->status == STATUS_FAILED)
            error_set(err, "file not found: %s", src);
        return nullptr;
    }
    struct buffer encoded = {0};
    base64_add_encoded(&encoded, content.data, content.length);
    return MAP({"content", value_from_buffer(&encoded)}, {"source", value_string(remote.path)},
               {"encoding", value_string("base64")});
}

const struct module slurp_module = {
    .name = "slurp",
    .arguments = (const struct argument[]){{"src", .required = true, .aliases = "path"}, {nullptr}},
    .run = run_slurp,
    .traits = MODULE_COLLECTS,
};

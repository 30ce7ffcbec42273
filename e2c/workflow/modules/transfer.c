/* The controller's side of the file and tree transfers of modules. */
#include "../pipeline.h"
#include "../run.h"
#include "modules.h"
#include "output_guard.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"
#include "e2c/cluster/upload.h"
#include "e2c/loop/loop.h"
#include "e2c/protocol/tree_file.h"

#include <grp.h>
#include <pwd.h>
#include <unistd.h>

/* A node with a longer listing keeps its slot during a broadcast, which bounds the memory that the
 * listings take and limits a chain to the number of slots. */
enum { MAX_ENTRIES_WITHOUT_SLOT = 4096 };

/* The jobs of launch keep running during finalize. */
static bool may_broadcast(const struct module_call *call)
{
    return call->task->execution->play->run.phase == PHASE_PREPARE;
}

/* Single files */

struct put_request put_request_from_arguments(const struct value *args)
{
    return (struct put_request){
        .dest = map_get_text(args, "dest"),
        .keeps_existing = !map_get_bool(args, "force", true),
        .follow = map_get_bool(args, "follow", false),
        .directory_mode = map_get_text(args, "directory_mode"),
        .checksum = map_get_text(args, "checksum"),
        .install.attributes.mode = map_get_text(args, "mode"),
        .install.attributes.owner = map_get_text(args, "owner"),
        .install.attributes.group = map_get_text(args, "group"),
        .install.validate = map_get_text(args, "validate"),
        .install.backup = map_get_bool(args, "backup", false),
        .install.unsafe_writes = map_get_bool(args, "unsafe_writes", false),
    };
}

/* Small content goes inline, and so can be pipelined. */
[[nodiscard]] static int send_put(const struct module_call *call, struct put_request *request,
                                  const struct blob_segment *source, struct put_reply *reply,
                                  struct error *err)
{
    struct rpc rpc = node_prepare_rpc(call, put_rpc(request, reply));
    if (source && !source->path && source->size <= TRANSFER_STEP) {
        request->size = source->size;
        request->content = (struct byte_span){source->bytes, (size_t)source->size};
        return module_call_node(call, as_only_request(rpc), err);
    }
    if (pipeline_await_turn(err) < 0)
        return -1;
    return source ? cluster_upload_file(call->node, rpc, *source, may_broadcast(call), err)
                  : cluster_call(call->node, rpc, err);
}

/* `source` is NULL for a request with `from`. */
[[nodiscard]] static struct value *run_put(const struct module_call *call,
                                           struct put_request request,
                                           const struct blob_segment *source, struct error *err)
{
    request.omits_checksums =
        source && source->size > TRANSFER_STEP && !request.checksum && !module_result_is_read(call);
    automessage struct put_reply reply = {0};
    if (output_guard_check_write(call, request.dest, err) < 0 ||
        send_put(call, &request, source, &reply, err) < 0)
        return nullptr;
    return value_copy(reply.result);
}

struct value *transfer_put_bytes(const struct module_call *call, const char *bytes, size_t length,
                                 struct put_request request, struct error *err)
{
    return run_put(call, request, &(struct blob_segment){.bytes = bytes, .size = (int64_t)length},
                   err);
}

struct value *transfer_put_file(const struct module_call *call, const char *path,
                                struct put_request request, struct error *err)
{
    struct stat status;
    if (stat(path, &status) < 0) {
        error_errno(err, "cannot read %s", path);
        return nullptr;
    }
    if (!S_ISREG(status.st_mode) && !text_equal(path, "/dev/null")) {
        error_set(err, "%s is not a regular file", path);
        return nullptr;
    }
    if (status.st_size > TRANSFER_STEP)
        return run_put(call, request, &(struct blob_segment){.path = path, .size = status.st_size},
                       err);
    autobuffer struct buffer content = {0};
    if (file_read(path, SIZE_MAX, &content, err) < 0)
        return nullptr;
    return transfer_put_bytes(call, buffer_get_text(&content), content.length, request, err);
}

struct value *transfer_put_node_file(const struct module_call *call, const char *path,
                                     struct put_request request, struct error *err)
{
    request.from = path;
    return run_put(call, request, nullptr, err);
}

/* Trees */

struct tree_channel {
    struct call *call;
    struct upload *upload;
};

[[nodiscard]] static const struct value *read_tree_item(void *context, struct error *err)
{
    const struct tree_channel *channel = context;
    const struct transfer_item *item = transfer_read_item(channel->call, err);
    if (item && !item->tree)
        error_set(err, "unexpected item in a tree transfer");
    return item ? item->tree : nullptr;
}

[[nodiscard]] static int write_tree_item(void *context, struct value *item, struct error *err)
{
    const struct tree_channel *channel = context;
    autovalue struct value *owned = item;
    if (call_write_item(channel->call,
                        MESSAGE_REF(transfer_item, &(struct transfer_item){.tree = owned}),
                        err) < 0)
        return -1;
    /* After a map, the last item of a turn, the other side may end. */
    if (value_is(owned, VALUE_MAP) || !call_has_ended(channel->call))
        return 0;
    return call_wait(channel->call, err) < 0 ? -1
                                             : error_set(err, "the node ended the transfer early");
}

[[nodiscard]] static int64_t broadcast_tree(void *context, struct blob_reader blob,
                                            const struct value *files, size_t entry_count,
                                            struct error *err)
{
    const struct tree_channel *channel = context;
    struct upload *upload = channel->upload;
    if (upload->is_candidate && entry_count <= MAX_ENTRIES_WITHOUT_SLOT)
        transfer_slot_release(&upload->has_slot);
    int64_t delivered = upload_broadcast(upload, channel->call, blob, files, err);
    if (delivered < 0 || delivered == blob_get_size(&blob))
        return delivered;
    return transfer_slot_acquire(&upload->has_slot, err) < 0 ? -1 : delivered;
}

[[nodiscard]] static int yield_to_loop(struct error *err)
{
    return loop_sleep(0, err);
}

static char *get_name_by_id(bool is_group, uint32_t id)
{
    const struct group *group = is_group ? getgrgid(id) : nullptr;
    const struct passwd *user = is_group ? nullptr : getpwuid(id);
    return xstrdup(group ? group->gr_name : user ? user->pw_name : nullptr);
}

[[nodiscard]] static int64_t get_id_by_name(bool is_group, const char *name)
{
    char *end = nullptr;
    long long number = strtoll(name, &end, 10);
    if (end != name && !*end)
        return number >= 0 && number < UINT32_MAX ? number : -1;
    const struct group *group = is_group ? getgrnam(name) : nullptr;
    const struct passwd *user = is_group ? nullptr : getpwnam(name);
    return group ? (int64_t)group->gr_gid : user ? (int64_t)user->pw_uid : -1;
}

static struct call *start_tree(const struct module_call *call, bool node_sends, const char *path,
                               const struct tree_options *options)
{
    const struct tree_request request = {.path = path, .options = *options};
    return node_start(call, node_sends ? tree_send_rpc(&request, nullptr)
                                       : tree_receive_rpc(&request, nullptr));
}

[[nodiscard]] static char *transfer_tree(const struct module_call *call, bool pulls,
                                         const char *src, const char *dest,
                                         const struct tree_options *options, struct error *err)
{
    scoped_upload struct upload upload =
        upload_begin(call->node, !pulls && may_broadcast(call) && !options->dry_run);
    if (transfer_slot_acquire(&upload.has_slot, err) < 0)
        return nullptr;
    scoped(call) struct call *remote = start_tree(call, pulls, pulls ? src : dest, options);
    struct file_origin origin = module_get_file_origin(call, src);
    origin.node = call->node->name;
    const struct tree_guard guard = output_guard_for_tree(&origin);
    const struct tree_side side = {
        .context = &(struct tree_channel){remote, &upload},
        .read = read_tree_item,
        .write = write_tree_item,
        .checksum = transfer_get_checksum,
        .get_name = get_name_by_id,
        .get_id = get_id_by_name,
        .pause = yield_to_loop,
        .guard = &guard,
        .broadcast = upload.is_candidate ? broadcast_tree : nullptr,
    };
    autofree char *changes =
        pulls ? tree_receive(&side, dest, options, err) : tree_send(&side, src, options, err);
    return changes && call_wait(remote, err) == 0 ? STEAL(changes) : nullptr;
}

char *transfer_push(const struct module_call *call, const char *src, const char *dest,
                    const struct tree_options *options, struct error *err)
{
    return transfer_tree(call, false, src, dest, options, err);
}

/* The pulls in progress. */
static struct pull {
    char *directory; /* ends with a slash */
    bool deletes;
    struct pull *next;
} *pulls_running;

/* A pull that deletes would remove what another is still writing in the same directory. */
static bool must_wait(const struct pull *pull)
{
    for (const struct pull *other = pulls_running; other; other = other->next) {
        if ((pull->deletes && text_starts_with(other->directory, pull->directory)) ||
            (other->deletes && text_starts_with(pull->directory, other->directory)))
            return true;
    }
    return false;
}

char *transfer_pull(const struct module_call *call, const char *src, const char *dest,
                    const struct tree_options *options, struct error *err)
{
    static struct condition ended;
    autofree char *normalized = path_normalize(dest);
    autofree char *directory = path_join(normalized, "");
    struct pull pull = {directory, options->delete};
    while (must_wait(&pull)) {
        if (condition_wait(&ended, NO_DEADLINE, err) < 0)
            return nullptr;
    }
    pull.next = pulls_running;
    pulls_running = &pull;
    char *changes = transfer_tree(call, true, src, dest, options, err);
    struct pull **link = &pulls_running;
    while (*link != &pull)
        link = &(*link)->next;
    *link = pull.next;
    condition_wake(&ended);
    return changes;
}

char *transfer_relay(const struct module_call *from, const char *src, const struct module_call *to,
                     const char *dest, const struct tree_options *options, struct error *err)
{
    enum { TURN_COUNT = 4 };
    scoped_slot bool has_slot = false;
    if (transfer_slot_acquire(&has_slot, err) < 0)
        return nullptr;
    scoped(call) struct call *sender = start_tree(from, true, src, options);
    scoped(call) struct call *receiver = start_tree(to, false, dest, options);
    struct tree_channel channels[] = {{sender}, {receiver}};
    const struct value *item = nullptr;
    for (int turn = 0; turn < TURN_COUNT; turn += value_is(item, VALUE_MAP)) {
        item = read_tree_item(&channels[turn % 2], err);
        if (!item || write_tree_item(&channels[1 - turn % 2], value_ref(item), err) < 0)
            return nullptr;
    }
    autofree char *changes = tree_report_get_changes(item, err);
    if (!changes || call_wait(receiver, err) < 0 || call_wait(sender, err) < 0)
        return nullptr;
    return STEAL(changes);
}

int transfer_copy_on_node(const struct module_call *call, const struct tree_copy_request *request,
                          char **changes, struct error *err)
{
    automessage struct tree_copy_reply reply = {0};
    if (output_guard_check_write(call, request->destination, err) < 0 ||
        node_call(call, tree_copy_rpc(request, &reply), err) < 0)
        return -1;
    *changes = xstrdup(reply.changes);
    return 0;
}

char *resolve_controller_destination(const char *dest)
{
    autofree char *path = access_policy_expand_home(dest);
    autofree char *current = getcwd(nullptr, 0);
    return path_join(current ?: ".", path);
}

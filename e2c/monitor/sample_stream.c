/* Streams one node's samples from its agent to its CSV file. */
#include "sample_stream.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/cluster/node_set.h"
#include "e2c/validity/validity.h"

#include <errno.h>

#define TAG "monitor"

/* A follower that exits by itself sooner than this is not restarted. */
constexpr double MIN_FOLLOW_SECONDS = 1.0;

static void advance_stage(struct sample_stream *stream, enum sample_stream_stage stage)
{
    if (stream->stage >= stage)
        return;
    stream->stage = stage;
    condition_wake(&stream->monitor->progress);
}

void sample_stream_fail(struct sample_stream *stream, const char *reason)
{
    if (stream->stage == STREAM_ENDED)
        return;
    map_set(stream->entry, "error", value_string(reason));
    sample_stream_warn(stream, "node", clock_wall(), "%s: %s",
                       stream->stage == STREAM_SAMPLING ? "its last samples are missing"
                                                        : "not monitored",
                       reason);
    advance_stage(stream, STREAM_ENDED);
}

const char *sample_stream_get_simulated_root(void)
{
    const char *root = getenv("E2C_MONITOR_ROOT");
    return root && *root ? root : nullptr;
}

static struct sampler_settings get_sampler_settings(const struct sample_stream *stream)
{
    return (struct sampler_settings){.period_s = stream->monitor->settings.period_s,
                                     .modules = stream->monitor->settings.modules,
                                     .processes = stream->has_process_selection ? &stream->processes
                                                                                : nullptr,
                                     .simulated_root = sample_stream_get_simulated_root()};
}

static void send_spool_control(const struct sample_stream *stream, struct spool_control control)
{
    autoerror struct error ignored = {0};
    (void)call_write_item(stream->call, MESSAGE_REF(spool_control, &control), &ignored);
}

void sample_stream_request_end(struct sample_stream *stream)
{
    const struct monitor *monitor = stream->monitor;
    if (!stream->call)
        return;
    /* Must not suspend, since the stream's own fiber could free the call meanwhile. */
    double outer_deadline = loop_set_deadline(0);
    if (monitor->settings.is_persistent && monitor->ending == MONITOR_STOP)
        send_spool_control(stream, (struct spool_control){.stops_sampler = true});
    loop_set_deadline(outer_deadline);
    call_end_input(stream->call);
}

static void store_capacity(struct value *entry, const struct node_capacity *capacity)
{
    double cores = capacity->cores;
    map_set(entry, "hostname", value_string(capacity->hostname));
    map_set(entry, "cores",
            cores == floor(cores) && fabs(cores) < INT32_MAX ? value_int((int64_t)cores)
                                                             : value_float(cores));
    map_set(entry, "memory_bytes",
            capacity->memory_bytes > 0 ? value_int(capacity->memory_bytes) : nullptr);
    map_set(entry, "shared_kernel", value_bool(capacity->shares_kernel));
}

static void store_record(struct sample_stream *stream, const struct sample_record *record)
{
    double time = record->boot_time + stream->clock.boot_offset_s;
    if (!isfinite(time))
        return;
    if (record->capacity)
        store_capacity(stream->entry, record->capacity);
    map_set(stream->entry, "absent", value_ref(record->absent_modules));
    if (record->capacity || record->absent_modules)
        data_save_soon(stream->monitor);
    data_append(stream, time, record->rows);
    value_unref(stream->totals);
    stream->totals = value_ref(record->totals);
    value_unref(stream->last_rows);
    stream->last_rows = value_ref(record->rows);
    if (record->memory)
        sample_stream_check_memory(stream, record->memory, time);
    stream->monitor->last_message_at = clock_now();
    advance_stage(stream, STREAM_SAMPLING);
}

[[nodiscard]] static int handle_event(struct sample_stream *stream,
                                      const struct monitor_event *event, struct error *err)
{
    if (stream->stage == STREAM_ENDED)
        return error_set(err, "it was abandoned");
    bool is_resumed = event->is_resumed.value;
    if ((stream->file < 0 || event->is_resumed.is_set) && data_open(stream, is_resumed, err) < 0)
        return -1;
    if (is_resumed)
        advance_stage(stream, STREAM_SAMPLING);
    if (event->overflow_boot_time.is_set) {
        sample_stream_warn(stream, "node",
                           event->overflow_boot_time.value + stream->clock.boot_offset_s,
                           "some samples are missing, as its spool was full");
        violation_report(CHECK_RESULTS_INCOMPLETE, (struct source_location){0},
                         "%s: the spool of monitoring samples was full", stream->node->name);
    }
    if (event->spool_offset.is_set)
        stream->cursor.position = event->spool_offset.value;
    if (event->record)
        store_record(stream, event->record);
    return 0;
}

/* A failure here also fails the stream, which reports it. */
static void run_maintenance(struct sample_stream *stream)
{
    autoerror struct error ignored = {0};
    loop_set_deadline(clock_now() + 2);
    if (stream->monitor->settings.is_persistent)
        send_spool_control(stream, (struct spool_control){.saved_offset = stream->saved_position});
    else if (stream->node->endpoint->kind == ENDPOINT_SSH)
        (void)cluster_call(
            stream->node,
            extend_rpc(&(struct extend_request){.seconds = AGENT_LEASE_SECONDS}, nullptr),
            &ignored);
    (void)sample_stream_compare_clocks(stream, &ignored);
}

[[nodiscard]] static int read_stream(struct sample_stream *stream, struct error *err)
{
    double maintenance_at = clock_now() + MAINTENANCE_PERIOD_SECONDS;
    for (;;) {
        struct call_output output = {0};
        loop_set_deadline(stream->monitor->is_ending ? NO_DEADLINE : maintenance_at);
        int has_more = call_read(stream->call, &output, err);
        if (has_more == 0 || (has_more < 0 && err->code != ETIMEDOUT))
            return has_more;
        const struct monitor_event *event = MESSAGE_CAST(monitor_event, output.message);
        if (event && handle_event(stream, event, err) < 0)
            return -1;
        if (has_more < 0 && !stream->monitor->is_ending) {
            run_maintenance(stream);
            maintenance_at = clock_now() + MAINTENANCE_PERIOD_SECONDS;
        }
        error_clear(err);
    }
}

[[nodiscard]] static int stream_samples(struct sample_stream *stream, struct rpc rpc,
                                        struct error *err)
{
    stream->call = cluster_start_call(stream->node, rpc);
    if (stream->monitor->is_ending)
        sample_stream_request_end(stream);
    int result = read_stream(stream, err);
    loop_set_deadline(NO_DEADLINE);
    if (result == 0)
        result = call_wait(stream->call, err);
    call_destroy(STEAL(stream->call));
    return result;
}

/* The follower exits when the controller has been suspended for long, or when all tasks are
 * stopped. */
[[nodiscard]] static int follow_spool(struct sample_stream *stream, struct error *err)
{
    /* A killed controller leaves its follower running. */
    if (cluster_stop_requests((struct node_set){&stream->node, 1}, TAG, nullptr, err) < 0)
        return -1;
    for (;;) {
        error_clear(err);
        const struct monitor_follow_request request = {.settings = get_sampler_settings(stream),
                                                       .spool_name = stream->monitor->spool,
                                                       .offset = stream->cursor.position,
                                                       .saved_offset = stream->saved_position};
        struct rpc rpc = monitor_follow_rpc(&request, nullptr);
        rpc.options.tag = TAG;
        double start = clock_now();
        int result = stream_samples(stream, rpc, err);
        if (stream->monitor->is_ending || stream->stage == STREAM_ENDED ||
            err->status == STATUS_TESTBED ||
            (result < 0 && clock_now() - start < MIN_FOLLOW_SECONDS))
            return result;
    }
}

static bool has_earlier_duplicate(const struct sample_stream *stream)
{
    for (struct sample_stream **other = stream->monitor->streams;
         stream->owns_agent && *other != stream; other++) {
        if (text_equal((*other)->clock.machine_id, stream->clock.machine_id))
            return true;
    }
    return false;
}

[[nodiscard]] static int connect_and_sample(struct sample_stream *stream, struct error *err)
{
    struct monitor *monitor = stream->monitor;
    const struct agent_start_options start = {.walltime_s = AGENT_LEASE_SECONDS};
    if (cluster_start_agent(stream->node, &start, err) < 0 ||
        sample_stream_compare_clocks(stream, err) < 0 || stream->stage == STREAM_ENDED)
        return -1;
    map_remove(stream->entry, "error");
    advance_stage(stream, STREAM_WAITING);
    while (!monitor->has_begun) {
        if (condition_wait(&monitor->start_signal, NO_DEADLINE, err) < 0)
            return -1;
    }
    if ((stream->is_duplicate = has_earlier_duplicate(stream))) {
        event_debug("%s is monitored already, under another name", stream->node->name);
        return 0;
    }
    event_debug("%s: sampling every %g s; its clock is off by %.6f s, give or take %.6f s",
                stream->node->name, monitor->settings.period_s, stream->clock.wall_offset_s,
                stream->clock.uncertainty_s);
    const struct sampler_settings settings = get_sampler_settings(stream);
    return monitor->settings.is_persistent
               ? follow_spool(stream, err)
               : stream_samples(stream, monitor_rpc(&settings, nullptr), err);
}

void sample_stream_run(void *context)
{
    struct sample_stream *stream = context;
    loop_ignore_interrupts();
    autoerror struct error err = {0};
    if (connect_and_sample(stream, &err) < 0)
        sample_stream_fail(stream, err.message + err.node_prefix_length);
    advance_stage(stream, STREAM_ENDED);
}

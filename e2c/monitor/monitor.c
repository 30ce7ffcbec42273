#include "sample_stream.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

/* Changes come in bursts, one from each node. */
constexpr double SAVE_DELAY_SECONDS = 0.25;

struct monitor *monitor_create(const char *directory, struct monitor_settings settings,
                               struct error *err)
{
    scoped(monitor) struct monitor *monitor = xmalloc(sizeof *monitor);
    *monitor = (struct monitor){.directory = path_join(directory, "monitoring-data"),
                                .settings = settings,
                                .warning_counts = value_map(),
                                .file_names = value_map()};
    if (directory_create(monitor->directory, 0777, err) < 0 || data_load(monitor, err) < 0)
        return nullptr;
    return STEAL(monitor);
}

void monitor_add(struct monitor *monitor, struct monitor_target target)
{
    struct sample_stream *stream = xmalloc(sizeof *stream);
    *stream = (struct sample_stream){.monitor = monitor,
                                     .node = target.node,
                                     .owns_agent = !cluster_is_connected(target.node),
                                     .has_process_selection = target.processes != nullptr,
                                     .processes = target.processes ? *target.processes
                                                                   : (struct process_selection){0},

                                     .file = -1};
    data_register_stream(stream);
    *APPEND(monitor->streams, monitor->stream_count) = stream;
    stream->fiber = fiber_start(sample_stream_run, stream);
}

static void run_saver(void *context)
{
    struct monitor *monitor = context;
    loop_ignore_interrupts();
    for (;;) {
        autoerror struct error err = {0};
        if (!monitor->is_unsaved)
            (void)condition_wait(&monitor->change, clock_now() + MAINTENANCE_PERIOD_SECONDS, &err);
        if (loop_sleep(SAVE_DELAY_SECONDS, &err) < 0)
            return;
        data_save(monitor);
    }
}

static bool all_have_reached(const struct monitor *monitor, enum sample_stream_stage stage,
                             bool exempts_connecting)
{
    for (size_t i = 0; i < monitor->stream_count; i++) {
        enum sample_stream_stage current = monitor->streams[i]->stage;
        if (current < stage && !(exempts_connecting && current == STREAM_CONNECTING))
            return false;
    }
    return true;
}

static void wait_for_stage(struct monitor *monitor, enum sample_stream_stage stage, double timeout)
{
    autoerror struct error err = {0};
    double deadline = clock_now() + timeout;
    while (!all_have_reached(monitor, stage, stage > STREAM_WAITING) &&
           condition_wait(&monitor->progress, deadline, &err) == 0)
        continue;
}

/* All nodes start together, so that none counts the traffic that uploads the others' agents. */
void monitor_begin(struct monitor *monitor, double timeout)
{
    wait_for_stage(monitor, STREAM_WAITING, timeout);
    for (size_t i = 0; i < monitor->stream_count && !loop_get_interrupt(); i++) {
        if (monitor->streams[i]->stage == STREAM_CONNECTING)
            sample_stream_warn(monitor->streams[i], "node", clock_wall(),
                               "no answer in %.0f s; it is monitored once it answers", timeout);
    }
    data_save(monitor);
    monitor->has_begun = true;
    condition_wake(&monitor->start_signal);
    monitor->saver = fiber_start(run_saver, monitor);
    wait_for_stage(monitor, STREAM_SAMPLING, timeout / 2);
}

static void stop_saving(struct monitor *monitor)
{
    if (monitor->saver) {
        fiber_cancel(monitor->saver);
        fiber_join(STEAL(monitor->saver));
    }
}

void monitor_end(struct monitor *monitor, enum monitor_ending ending, double timeout)
{
    monitor->is_ending = true;
    monitor->ending = ending;
    monitor->last_message_at = clock_now();
    bool was_shielded = loop_set_shielded(true);
    double outer = loop_set_deadline(NO_DEADLINE);
    for (size_t i = 0; i < monitor->stream_count; i++)
        sample_stream_request_end(monitor->streams[i]);
    /* A persistent sampler is still worth connecting to, for its spooled samples. */
    while (!all_have_reached(monitor, STREAM_ENDED, !monitor->settings.is_persistent) &&
           clock_now() < monitor->last_message_at + timeout) {
        autoerror struct error ignored = {0};
        (void)condition_wait(&monitor->progress, monitor->last_message_at + timeout, &ignored);
    }
    for (size_t i = 0; i < monitor->stream_count; i++) {
        struct sample_stream *stream = monitor->streams[i];
        sample_stream_fail(stream, stream->stage == STREAM_SAMPLING ? "it stopped answering"
                                                                    : "it never answered");
        fiber_cancel(stream->fiber);
    }
    stop_saving(monitor);
    data_save(monitor);
    loop_set_deadline(outer);
    loop_set_shielded(was_shielded);
}

[[nodiscard]] static int destroy_stream(size_t index, void *context, struct error *)
{
    struct sample_stream *stream = ((struct monitor *)context)->streams[index];
    fiber_join(stream->fiber);
    if (stream->owns_agent) {
        autoerror struct error ignored = {0};
        (void)cluster_shut_down(stream->node, &ignored);
        cluster_disconnect(stream->node);
    }
    close_fd(&stream->file);
    value_unref(stream->entry);
    value_unref(stream->totals);
    value_unref(stream->last_rows);
    free(stream);
    return 0;
}

void monitor_destroy(struct monitor *monitor)
{
    if (!monitor)
        return;
    stop_saving(monitor);
    for (size_t i = 0; i < monitor->stream_count; i++) {
        monitor->streams[i]->stage = STREAM_ENDED;
        fiber_cancel(monitor->streams[i]->fiber);
    }
    autoerror struct error ignored = {0};
    (void)parallel(monitor->stream_count, destroy_stream, monitor, &ignored);
    value_unref(monitor->saved_nodes);
    value_unref(monitor->warnings);
    value_unref(monitor->warning_counts);
    value_unref(monitor->file_names);
    free(monitor->spool);
    free(monitor->streams);
    free(monitor->directory);
    free(monitor);
}

static struct value *sanitize_totals(const struct value *reported)
{
    struct value *totals = value_map();
    if (map_get(reported, "user_s"))
        map_set(totals, "cpu_s",
                value_float(round(1e3 * (map_get_float(reported, "user_s", 0) +
                                         map_get_float(reported, "system_s", 0))) /
                            1e3));
    MAP_EACH (entry, reported) {
        const char *name = value_get_text(entry->key);
        double figure = value_as_float(entry->value, NAN);
        if (name && figure >= 0 && figure < 0x1p62)
            map_set(totals, name,
                    text_ends_with(name, "_bytes") ? value_int((int64_t)figure)
                                                   : value_float(round(figure * 1e3) / 1e3));
    }
    return totals;
}

struct value *monitor_get_totals(const struct monitor *monitor)
{
    struct value *nodes = value_map();
    for (size_t i = 0; i < monitor->stream_count; i++) {
        const struct sample_stream *stream = monitor->streams[i];
        if (stream->totals)
            map_set(nodes, stream->node->name, sanitize_totals(stream->totals));
    }
    return nodes;
}

struct value *monitor_get_last_rows(const struct monitor *monitor)
{
    struct value *table = value_list();
    for (size_t i = 0; i < monitor->stream_count; i++) {
        const struct sample_stream *stream = monitor->streams[i];
        for (size_t offset = 0; get_row_metric(stream->last_rows, offset); offset += 3)
            list_add(table, LIST(value_string(stream->node->name),
                                 value_ref(list_get(stream->last_rows, offset)),
                                 value_ref(list_get(stream->last_rows, offset + 1)),
                                 value_ref(list_get(stream->last_rows, offset + 2))));
    }
    return table;
}

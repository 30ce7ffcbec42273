#include "sample_stream.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"

enum { MAX_PRINTED = 5, MAX_RECORDED = 2000 };

/* Hysteresis thresholds for the low-memory warning, as shares of the node's memory. */
constexpr double LOW_MEMORY_THRESHOLD = 0.10;
constexpr double RELIEVED_ABOVE = 0.20;

void sample_stream_warn(struct sample_stream *stream, const char *kind, double time,
                        const char *format, ...)
{
    struct monitor *monitor = stream->monitor;
    va_list args;
    va_start(args, format);
    autofree char *text = xvasprintf(format, args);
    va_end(args);
    if (value_get_count(monitor->warnings) < MAX_RECORDED)
        list_add(monitor->warnings,
                 MAP({"time", value_float(round(time * 1e3) / 1e3)},
                     {"node", value_string(stream->node->name)}, {"kind", value_string(kind)},
                     {"text", value_string(text)}));
    data_save_soon(monitor);
    if (monitor->settings.is_quiet_about_memory && text_equal(kind, "memory"))
        return;
    int64_t count = map_get_int(monitor->warning_counts, kind, 0) + 1;
    map_set(monitor->warning_counts, kind, value_int(count));
    if (count <= MAX_PRINTED)
        event_warning("%s: %s", stream->node->name, text);
    else if (count == MAX_PRINTED + 1)
        event_warning("more %s warnings are in %s/monitoring.json", kind, monitor->directory);
}

static void enforce_min_memory(struct sample_stream *stream, double available_bytes, double time)
{
    struct monitor_settings *settings = &stream->monitor->settings;
    if (!settings->on_low_memory || !(available_bytes < settings->min_memory_bytes))
        return;
    autofree char *left = format_memory(available_bytes);
    settings->is_quiet_about_memory = false;
    sample_stream_warn(stream, "memory", time, "only %s of memory is left, so the command is ended",
                       left);
    STEAL(settings->on_low_memory)();
}

void sample_stream_check_memory(struct sample_stream *stream, const struct memory_status *memory,
                                double time)
{
    double available_bytes = memory->available_bytes;
    double limit = memory->limit_bytes;
    bool is_group = memory->is_cgroup;
    bool is_shared = !is_group && map_get_bool(stream->entry, "shared_kernel", false);
    bool *is_short =
        is_shared ? &stream->monitor->machine_is_low_on_memory : &stream->is_low_on_memory;
    if (available_bytes > RELIEVED_ABOVE * limit)
        *is_short = false;
    if (available_bytes < LOW_MEMORY_THRESHOLD * limit && !*is_short) {
        *is_short = true;
        autofree char *left = format_memory(available_bytes);
        autofree char *limit_text = format_memory(limit);
        sample_stream_warn(stream, "memory", time,
                           "memory is about to run out: %s left of the %s %s", left, limit_text,
                           is_group    ? "that its control group allows"
                           : is_shared ? "that local nodes share"
                                       : "that it has");
    }
    enforce_min_memory(stream, available_bytes, time);
}

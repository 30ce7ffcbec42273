#include "report.h"

#include "e2c/base/blocking.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"
#include "e2c/base/yaml.h"

#include "e2c/validity/validity.h"
#include "outline.h"
#include "statistics.h"
#include "verdict.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#define REPORT_FILE "network-validate.yaml"

enum { FORMAT = 1, MAX_FAULTS_LISTED = 100, REPORT_SIZE_LIMIT = 1 << 30 };

static const struct yaml_style REPORT_STYLE = {.width = -1, .flow_leaves = true};

struct report {
    const struct validation_results *findings;
    const struct plan *plan;
    struct faults faults; /* `text` is NULL once a sample has listed it */
    struct value *links;
    size_t verdicts[VERDICT_COUNT];
    struct buffer *first_mismatch;
};

/* Six significant digits exceed the precision of any measurement. */
static struct value *round_measurement(double number)
{
    char text[32];
    if (!isfinite(number))
        return value_null();
    snprintf(text, sizeof text, "%.6g", number);
    return fabs(number) >= 1e6 && fabs(number) < 1e18 ? value_int(llround(number))
                                                      : value_float(strtod(text, nullptr));
}

static struct value *check_to_value(const struct link_check *check)
{
    return MAP({"asked", round_measurement(check->requested)},
               {"measured", round_measurement(check->measured)},
               {"uncertainty", round_measurement(check->uncertainty)},
               {"unit", value_string(check->unit)}, {"samples", value_int((int64_t)check->samples)},
               {"verdict", value_string(verdict_get_name(check->verdict))},
               {"reason", value_string(check->reason)});
}

static char *format_with_unit(const char *unit, double number)
{
    if (text_equal(unit, "bit/s"))
        return format_rate(number);
    return xasprintf(text_equal(unit, "ms") ? "%.2f %s" : "%.3g %s", number, unit);
}

static void describe_check(struct buffer *text, const struct link_check *check)
{
    if (check->verdict == VERDICT_OK && check->requested == 0)
        return;
    autofree char *measured = isfinite(check->measured)
                                  ? format_with_unit(check->unit, check->measured)
                                  : xstrdup("unknown");
    buffer_printf(text, "%s%s %s", text->length ? ", " : "", check->name, measured);
    if (check->reason)
        buffer_printf(text, " (%s)", check->reason);
}

static double get_median_ms(const double *times_s, size_t count)
{
    autoseries struct series times = series_copy(times_s, count);
    return times.count ? series_get_median(&times) * 1e3 : NAN;
}

static struct value *describe_baseline(const struct link_sample *sample)
{
    const struct delay_measurement *pings = &sample->pings;
    const struct stream_measurement *train = &sample->bare_train;
    double sent = (double)(train->is_answered ? train->sent : pings->bare_sent);
    double received = (double)(train->is_answered ? train->received : pings->bare_s_count);
    return MAP(
        {"round_trip_ms", round_measurement(get_median_ms(pings->bare_s, pings->bare_s_count))},
        {"loss_percent", round_measurement(100 * (1 - received / sent))},
        {"packets", value_int((int64_t)sent)},
        {"carried_bps", sample->has_bare_throughput
                            ? round_measurement(get_throughput_bps(&sample->bare_throughput))
                            : nullptr});
}

static struct value *describe_round_trip(const struct link_sample *sample)
{
    const struct delay_measurement *pings = &sample->pings;
    double measured_ms = shape_constrains(&sample->back)
                             ? get_median_ms(pings->both_s, pings->both_s_count)
                             : get_median_ms(pings->shaped_s, pings->shaped_s_count);
    return MAP({"asked",
                round_measurement((double)(sample->shape.delay_us + sample->back.delay_us) / 1e3)},
               {"measured", round_measurement(measured_ms)}, {"unit", value_string("ms")});
}

/* Takes ownership of `entry`. */
static void add_link(struct report *report, struct value *entry, enum network_verdict verdict,
                     const char *text)
{
    struct value *event = value_copy(entry);
    map_set(event, "text", value_string(text));
    event_emit("link_checked", event);
    list_add(report->links, entry);
    if (verdict == VERDICT_MISMATCH && !report->first_mismatch->length)
        buffer_add_text(report->first_mismatch, text);
    report->verdicts[verdict]++;
}

static const char *get_backend(const struct report *report, size_t node)
{
    return report->findings->after->items[node].backend ?: "none";
}

/* Returns the first fault that affects the pair. One that is specific to the pair is then not
 * listed again. */
static const char *take_fault(struct report *report, const struct link_sample *sample)
{
    const char *dst_name = report->plan->nodes[sample->dst]->name;
    for (size_t i = 0; i < report->faults.count; i++) {
        struct fault *fault = &report->faults.items[i];
        if (fault->node != sample->src || !fault->text)
            continue;
        if (!fault->peer_name)
            return fault->text;
        if (text_equal(fault->peer_name, dst_name))
            return STEAL(fault->text);
    }
    return nullptr;
}

static uint64_t get_emulator_losses(const struct readings *readings, size_t node)
{
    return readings->items[node].health ? readings->items[node].health->lost : 0;
}

static void report_sample(struct report *report, const struct link_sample *sample)
{
    const struct node *src = report->plan->nodes[sample->src];
    const struct node *dst = report->plan->nodes[sample->dst];
    struct network_evaluation evaluation =
        evaluate_sample(sample, get_emulator_losses(report->findings->after, sample->src) >
                                    get_emulator_losses(report->findings->before, sample->src));
    const char *fault = take_fault(report, sample);
    autofree char *description = shape_describe(&sample->shape);
    enum network_verdict verdict = fault ? VERDICT_MISMATCH : evaluation.verdict;

    struct value *entry =
        MAP({"src", value_string(src->name)}, {"dst", value_string(dst->name)},
            {"address", value_string(get_probe_address(dst, sample->ipv6))},
            {"rule", sample->rule.file ? value_printf("%s:%d", path_get_basename(sample->rule.file),
                                                      sample->rule.line)
                                       : value_string("defaults")},
            {"asked", value_string(description)},
            {"backend", value_string(get_backend(report, sample->src))},
            {"verdict", value_string(verdict_get_name(verdict))}, {"fault", value_string(fault)});
    autobuffer struct buffer measured = {0};
    for (size_t i = 0; i < evaluation.count; i++) {
        map_set(entry, evaluation.checks[i].name, check_to_value(&evaluation.checks[i]));
        describe_check(&measured, &evaluation.checks[i]);
    }
    map_set(entry, "round_trip", describe_round_trip(sample));
    map_set(entry, "baseline", describe_baseline(sample));

    if (fault)
        buffer_printf(&measured, "%s%s", measured.length ? "; " : "", fault);
    autofree char *text =
        xasprintf("%s -> %s%s [%s] %s%s%s", src->name, dst->name, sample->ipv6 ? " over IPv6" : "",
                  description, verdict_get_name(verdict), measured.length ? ": " : "",
                  buffer_get_text(&measured));
    add_link(report, entry, verdict, text);
}

static struct value *describe_fault(const struct plan *plan, const struct readings *readings,
                                    const struct fault *fault)
{
    return MAP({"src", value_string(plan->nodes[fault->node]->name)},
               {"dst", value_string(fault->peer_name) ?: value_null()},
               {"backend", value_string(readings->items[fault->node].backend ?: "none")},
               {"verdict", value_string(verdict_get_name(VERDICT_MISMATCH))},
               {"fault", value_string(fault->text)});
}

/* A wrong read-back is a mismatch whether or not the pair was sampled. */
static void report_other_faults(struct report *report)
{
    size_t listed_count = 0;
    for (size_t i = 0; i < report->faults.count; i++) {
        const struct fault *fault = &report->faults.items[i];
        if (!fault->text)
            continue;
        if (listed_count++ >= MAX_FAULTS_LISTED) {
            report->verdicts[VERDICT_MISMATCH]++;
            continue;
        }
        autofree char *text =
            xasprintf("%s -> %s mismatch: %s", report->plan->nodes[fault->node]->name,
                      fault->peer_name ?: "every peer", fault->text);
        add_link(report, describe_fault(report->plan, report->findings->after, fault),
                 VERDICT_MISMATCH, text);
    }
}

/* Prints the key `nodes` one node at a time, since a value for all would be many times larger. */
static void print_nodes(struct buffer *out, const struct report *report)
{
    bool has_heading = false;
    for (size_t node = 0; node < report->findings->after->count; node++) {
        const struct network_reading *reading = &report->findings->after->items[node];
        if (!reading->backend)
            continue;
        struct value *entry =
            MAP({"backend", value_string(reading->backend)},
                {"why", value_string(reading->fallback_reason)},
                {"device", value_string(reading->device)},
                {"offloads", message_to_value(MESSAGE_REF(offload_flags, &reading->offloads))},
                {"link_count", value_int((int64_t)reading->link_count)},
                {"spares_ssh", reading->spares_ssh ? value_bool(true) : nullptr},
                {"fallback", reading_get_health_value(reading)});
        autovalue struct value *part =
            MAP({"nodes", MAP({report->plan->nodes[node]->name, entry})});
        autobuffer struct buffer text = {0};
        value_print_yaml(&text, part, REPORT_STYLE);
        buffer_add_text(out, has_heading ? strchr(text.data, '\n') + 1 : text.data);
        has_heading = true;
    }
    if (!has_heading)
        buffer_add_text(out, "nodes: {}\n");
}

static struct value *report_to_value(const struct report *report)
{
    const char *worst = nullptr;
    struct value *counts = value_map();
    for (enum network_verdict verdict = 0; verdict < VERDICT_COUNT; verdict++) {
        map_set(counts, verdict_get_name(verdict), value_int((int64_t)report->verdicts[verdict]));
        worst = report->verdicts[verdict] ? verdict_get_name(verdict) : worst;
    }
    return MAP({"format", value_int(FORMAT)},
               {"validation", value_string(validation_name(report->findings->validation))},
               {"verdict", value_string(worst)}, {"counts", counts},
               {"seconds", value_float(round(report->findings->seconds * 100) / 100)},
               {"links", value_ref(report->links)},
               {"shaped", network_summarize_links(report->plan)});
}

int network_report(const struct validation_results *results, const char *result_directory,
                   struct error *err)
{
    autofaults struct faults faults = faults_find(results->config, results->after);
    for (size_t node = 0; node < results->after->count; node++) {
        if (results->after->items[node].has_events)
            *APPEND(faults.items, faults.count) =
                (struct fault){node, .text = "the events of a launch are still in force"};
    }
    autovalue struct value *links = value_list();
    autobuffer struct buffer first_mismatch = {0};
    struct report report = {results, results->config->plan, faults, links,
                            .first_mismatch = &first_mismatch};
    for (size_t i = 0; i < results->samples->count; i++)
        report_sample(&report, &results->samples->items[i]);
    report_other_faults(&report);
    size_t mismatch_count = report.verdicts[VERDICT_MISMATCH];
    if (mismatch_count)
        violation_report(CHECK_LINK_MISMATCH, (struct source_location){0},
                         "%zu link%s not as network.yaml asks%s %s", mismatch_count,
                         mismatch_count == 1 ? " is" : "s are",
                         mismatch_count == 1 ? ":" : ", such as", buffer_get_text(&first_mismatch));

    autovalue struct value *content = report_to_value(&report);
    autofree char *path = path_join(result_directory, REPORT_FILE);
    autobuffer struct buffer text = {0};
    value_print_yaml(&text, content, REPORT_STYLE);
    print_nodes(&text, &report);
    return blocking_replace_file(path, text.data, text.length, err);
}

[[nodiscard]] static int add_mismatches(const char *path, const struct value *added,
                                        struct error *err)
{
    autobuffer struct buffer text = {0};
    if (file_read(path, REPORT_SIZE_LIMIT, &text, err) < 0)
        return -1;
    autovalue struct value *old = value_from_yaml(buffer_get_text(&text), text.length, err);
    if (!old)
        return -1;
    struct value *links = map_get(old, "links"), *counts = map_get(old, "counts");
    if (!value_is(links, VALUE_LIST) || !value_is(counts, VALUE_MAP))
        return error_set(err, "it is not a valid " REPORT_FILE);
    const char *mismatch = verdict_get_name(VERDICT_MISMATCH);
    for (size_t i = 0; i < MIN(value_get_count(added), (size_t)MAX_FAULTS_LISTED); i++)
        list_add(links, value_ref(list_get(added, i)));
    map_set(counts, mismatch,
            value_int(map_get_int(counts, mismatch, 0) + (int64_t)value_get_count(added)));
    /* If no link had been evaluated, the verdict would otherwise come last. */
    autovalue struct value *content =
        MAP({"format", value_int(FORMAT)}, {"validation", value_ref(map_get(old, "validation"))},
            {"verdict", value_null()});
    map_update(content, old);
    map_set(content, "verdict", value_string(mismatch));
    buffer_clear(&text);
    value_print_yaml(&text, content, REPORT_STYLE);
    return blocking_replace_file(path, text.data, text.length, err);
}

void network_report_amend(const struct plan *plan, const struct readings *readings,
                          const struct faults *faults, const char *when,
                          const char *result_directory)
{
    autovalue struct value *added = value_list();
    for (size_t i = 0; i < faults->count; i++) {
        struct value *entry = describe_fault(plan, readings, &faults->items[i]);
        map_set(entry, "when", value_string(when));
        list_add(added, entry);
    }
    autofree char *path = path_join(result_directory, REPORT_FILE);
    autoerror struct error err = {0};
    if (value_get_count(added) > 0 && path_exists(path) && add_mismatches(path, added, &err) < 0)
        event_warning("cannot record the altered links in %s: %s", path, err.message);
}

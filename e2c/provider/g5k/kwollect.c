/* The `kwollect` section: saves Grid'5000's own measurements of the nodes, in one CSV file per
 * site. */
#include "g5k.h"

#include "e2c/base/blocking.h"
#include "e2c/base/collections.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/scenario/fields.h"

#include <math.h>
#include <string.h>

#define ROLE "k_monitor"

enum { REPLY_LIMIT = 512 << 20, TIMEOUT_S = 300 };

static const char *const phase_names[] = {"prepare", "launch", "finalize", nullptr};
static const char *const columns[] = {"timestamp", "device_id", "metric_id", "value", "labels"};

static const struct value *get_section(const struct lease_request *request)
{
    return map_get(request->scenario->sections, "kwollect");
}

static size_t get_phase_index(const struct value *section, const char *key, size_t fallback)
{
    for (size_t i = 0; phase_names[i]; i++)
        if (text_equal(map_get_text(section, key), phase_names[i]))
            return i;
    return fallback;
}

/* `start` without `end` extends to the last phase. */
static void get_phase_range(const struct value *section, size_t *first, size_t *last)
{
    size_t step = get_phase_index(section, "step", 1);
    *first = get_phase_index(section, "start", step);
    *last = get_phase_index(section, "end", field_get(section, "start") ? 2 : step);
}

void g5k_kwollect_check(const struct lease_request *request, struct diagnostics *diagnostics)
{
    static const char *const keys[] = {"metrics", "step", "start", "end", nullptr};
    const struct value *section = get_section(request);
    if (!section)
        return;
    fields_check(section, keys, "'kwollect'", SEVERITY_ERROR, diagnostics);
    autovalue struct value *metrics = g5k_to_string_list(field_get(section, "metrics"));
    if (value_get_count(metrics) == 0) {
        diagnose(diagnostics, SEVERITY_ERROR, section->location,
                 "'kwollect' needs a list of 'metrics'");
        diagnose_hint(diagnostics, "for instance [wattmetre_power_watt], or [all]");
    }
    for (const char *const *key = keys + 1; *key; key++) {
        const struct value *phase = field_get(section, *key);
        if (phase && get_phase_index(section, *key, SIZE_MAX) == SIZE_MAX)
            field_reject(phase, *key, "prepare, launch or finalize", diagnostics);
    }
    size_t first = 0;
    size_t last = 0;
    get_phase_range(section, &first, &last);
    if (first > last)
        diagnose(diagnostics, SEVERITY_ERROR, section->location,
                 "'kwollect' ends before it starts");
    if (field_get(section, "step") && field_get(section, "start"))
        diagnose(diagnostics, SEVERITY_ERROR, section->location,
                 "'kwollect' takes 'step' or 'start', not both");
}

/* Returns the query string without the nodes, or NULL if none of the phases ran. */
static char *build_query(const struct value *section, const struct value *phases)
{
    size_t first = 0;
    size_t last = 0;
    get_phase_range(section, &first, &last);
    double start = INFINITY;
    double end = 0;
    for (size_t i = first; i <= last && phase_names[i]; i++) {
        const struct value *phase = map_get(phases, phase_names[i]);
        start = fmin(start, map_get_float(phase, "start", INFINITY));
        end = fmax(end, map_get_float(phase, "end", 0));
    }
    if (end < start)
        return nullptr;
    struct buffer query = {0};
    buffer_printf(&query, "start_time=%.0f&end_time=%.0f", floor(start), ceil(end));
    autovalue struct value *metrics = g5k_to_string_list(field_get(section, "metrics"));
    for (size_t i = 0; !list_has_text(metrics, "all") && i < value_get_count(metrics); i++) {
        autofree char *name = http_escape(value_get_text(list_get(metrics, i)));
        buffer_printf(&query, "%s%s", i ? "," : "&metrics=", name);
    }
    return buffer_steal(&query);
}

static void add_cell(struct buffer *csv, const struct value *value)
{
    autobuffer struct buffer cell = {0};
    const char *text = value_get_text(value);
    if (text) /* a spreadsheet would evaluate a leading formula character */
        buffer_printf(&cell, "%s%s", text[0] && strchr("=+-@\t\r", text[0]) ? "'" : "", text);
    else if (value && !value_is(value, VALUE_NULL))
        value_print_json(&cell, value, (struct json_style){.sort_keys = true});
    const char *quote = strpbrk(buffer_get_text(&cell), "\",\r\n") ? "\"" : "";
    buffer_add_text(csv, quote);
    for (const char *cursor = buffer_get_text(&cell); *cursor; cursor++) {
        if (*cursor == '"')
            buffer_add_char(csv, '"');
        buffer_add_char(csv, *cursor);
    }
    buffer_add_text(csv, quote);
}

static void add_row(struct buffer *csv, const struct value *sample)
{
    for (size_t i = 0; i < ARRAY_LEN(columns); i++) {
        if (sample)
            add_cell(csv, map_get(sample, columns[i]));
        else
            buffer_add_text(csv, columns[i]);
        buffer_add_char(csv, i + 1 < ARRAY_LEN(columns) ? ',' : '\n');
    }
}

/* Queries one node at a time, since a wattmeter gives 50 samples a second. Data fetched before a
 * failure is kept. */
[[nodiscard]] static int save_site(const struct g5k *g5k, const char *site,
                                   const struct value *nodes, const char *query,
                                   const char *directory, struct error *err)
{
    autobuffer struct buffer csv = {0};
    add_row(&csv, nullptr);
    struct http_request request = {"GET", .timeout_s = TIMEOUT_S, .size_limit = REPLY_LIMIT};
    autovalue struct value *nodes_without_samples = value_list();
    int result = 0;
    LIST_EACH (node, nodes) {
        autovalue struct value *reply =
            g5k_call(g5k->api, request, err, "/sites/%s/metrics?nodes=%s&%s", site,
                     value_get_text(node), query);
        if (!reply) {
            result = error_wrap(err, "the metrics of %s lack %s and the nodes after it", site,
                                value_get_text(node));
            break;
        }
        const struct value *samples = value_is(reply, VALUE_MAP) ? map_get(reply, "items") : reply;
        LIST_EACH (sample, samples)
            add_row(&csv, sample);
        if (value_get_count(samples) == 0)
            list_add(nodes_without_samples, value_ref(node));
    }
    autofree char *names = text_fold_names(nodes_without_samples);
    if (value_get_count(nodes_without_samples) > 0)
        event_warning("Kwollect has no sample for %s: check 'metrics' and 'monitor'", names);
    autofree char *path = xasprintf("%s/%s.csv", directory, site);
    return blocking_replace_file(path, csv.data, csv.length, err) < 0 ? -1 : result;
}

/* Returns the monitored nodes by site. If no service has the role, all nodes are monitored. */
static struct value *choose_nodes(const struct g5k *g5k)
{
    const struct lease_request *request = g5k->request;
    bool has_role = false;
    for (size_t i = 0; i < request->count; i++)
        has_role = has_role || list_has_text(request->services[i]->roles, ROLE);
    struct value *sites = value_map();
    for (size_t i = 0; i < request->count && i < g5k_get_state(g5k)->placement_count; i++) {
        const struct g5k_placement *placement = &g5k_get_state(g5k)->placements[i];
        const char *host = placement->host;
        if (!host || (has_role && !list_has_text(request->services[i]->roles, ROLE)))
            continue;
        const char *site = g5k_get_state(g5k)->jobs[placement->job_index].site;
        list_add(map_ensure_list(sites, site), value_bytes(host, strcspn(host, ".")));
    }
    return sites;
}

int g5k_kwollect_save(const struct g5k *g5k, const struct value *phases,
                      const char *result_directory, struct error *err)
{
    autofree char *query = build_query(get_section(g5k->request), phases);
    if (!query)
        return 0;
    autofree char *directory = path_join(result_directory, "monitoring-data/kwollect-data");
    if (directory_create(directory, 0777, err) < 0)
        return -1;
    autovalue struct value *sites = choose_nodes(g5k);
    int result = 0;
    MAP_EACH (site, sites) {
        autoerror struct error failure = {0};
        if (save_site(g5k, value_get_text(site->key), site->value, query, directory, &failure) < 0)
            result = error_copy(err, &failure);
    }
    return result;
}

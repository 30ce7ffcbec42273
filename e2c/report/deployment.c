/* The deployment section: nodes, links and RDMA devices, as specified and as measured. */
#include "links.h"
#include "run.h"

#include "e2c/base/text.h"

#include <math.h>
#include <sys/param.h>

enum { MAX_ROWS = 120, MAX_EXPANDED_LINKS = 6, MAX_REPORTED_MISMATCHES = 3 };

bool link_check_is_informative(const struct value *check)
{
    return map_get_text(check, "verdict") &&
           (map_get_float(check, "asked", 0) != 0 ||
            text_equal(map_get_text(check, "verdict"), "mismatch"));
}

struct label link_format_value(const struct value *check, double figure)
{
    struct display_unit unit = unit_find(map_get_text(check, "unit"));
    return label_quantity(figure, &unit);
}

static void add_link_rows(struct buffer *out, const struct value *link)
{
    struct label pair = label_printf("%s → %s", map_get_text(link, "src") ?: "",
                                     map_get_text(link, "dst") ?: "every peer");
    MAP_EACH (each, link) {
        const struct value *check = each->value;
        if (!link_check_is_informative(check))
            continue;
        table_begin_row(out);
        table_add_text(out, pair.text);
        table_add_text(out, value_get_text(each->key));
        struct label uncertainty = label_printf("%.2g", map_get_float(check, "uncertainty", NAN));
        table_add_number(out, link_format_value(check, map_get_float(check, "asked", NAN)).text);
        table_add_number(out, link_format_value(check, map_get_float(check, "measured", NAN)).text);
        table_add_number(out, link_format_value(check, strtod(uncertainty.text, nullptr)).text);
        table_add_status(out, map_get_text(check, "verdict"));
        table_add_text(out, map_get_text(check, "reason"));
    }
    if (!map_get_text(link, "fault"))
        return;
    table_begin_row(out);
    table_add_text(out, pair.text);
    html_printf(out, "<td colspan=\"4\">read back %s", map_get_text(link, "when"));
    table_add_status(out, "mismatch");
    table_add_text(out, map_get_text(link, "fault"));
}

static void add_link_table(struct buffer *out, const struct value *links, bool has_mismatch)
{
    html_printf(out, "<details%s><summary>%s</summary>\n",
                has_mismatch || value_get_count(links) <= MAX_EXPANDED_LINKS ? " open" : "",
                label_count(value_get_count(links), "checked link").text);
    table_begin(out, (const char *[]){"Link", "Check", ">Asked", ">Measured", ">± (99 %)",
                                      "Verdict", "", nullptr});
    size_t visible_count = 0;
    for (int wants_mismatch = 1; wants_mismatch >= 0; wants_mismatch--) {
        LIST_EACH (link, links) {
            if (text_equal(map_get_text(link, "verdict"), "mismatch") == wants_mismatch &&
                visible_count++ < MAX_ROWS)
                add_link_rows(out, link);
        }
    }
    table_end(out, visible_count - MIN(visible_count, MAX_ROWS));
    buffer_add_text(out, "</details>\n");
}

static struct label describe_mismatch(const struct value *link)
{
    MAP_EACH (each, link) {
        if (text_equal(map_get_text(each->value, "verdict"), "mismatch"))
            return label_printf(
                "%s %s where %s was specified", value_get_text(each->key) ?: "",
                link_format_value(each->value, map_get_float(each->value, "measured", NAN)).text,
                link_format_value(each->value, map_get_float(each->value, "asked", NAN)).text);
    }
    return label_printf("%s", map_get_text(link, "fault") ?: "");
}

static void evaluate_links(struct page *page, const struct value *validation)
{
    const struct value *counts = map_get(validation, "counts");
    int64_t ok_count = map_get_int(counts, "ok", 0),
            mismatch_count = map_get_int(counts, "mismatch", 0);
    int64_t inconclusive_count = map_get_int(counts, "inconclusive", 0);
    if (ok_count || mismatch_count || inconclusive_count)
        page_add_fact(
            page, "Checked links as specified",
            label_printf("%ld of %.0f", (long)ok_count,
                         (double)ok_count + (double)mismatch_count + (double)inconclusive_count)
                .text,
            mismatch_count       ? label_printf("%ld mismatched", (long)mismatch_count).text
            : inconclusive_count ? label_printf("%ld inconclusive", (long)inconclusive_count).text
                                 : nullptr);
    size_t reported_count = 0;
    LIST_EACH (link, map_get(validation, "links")) {
        if (text_equal(map_get_text(link, "verdict"), "mismatch") &&
            reported_count++ < MAX_REPORTED_MISMATCHES)
            page_warn(page, "Link mismatch from %s to %s: %s.", map_get_text(link, "src") ?: "",
                      map_get_text(link, "dst") ?: "every peer", describe_mismatch(link).text);
    }
}

/* network-validate.yaml has only the latest check, and tasks may have run before it. */
static void add_recorded_mismatches(struct page *page, const struct run_model *run)
{
    LIST_EACH (step, map_get(run->document, "steps")) {
        int64_t count = map_get_int(map_get(step, "links"), "mismatch", 0);
        if (count > 0)
            page_warn(page, "Link mismatch in an earlier check, at %s: %s not as specified.",
                      label_date(map_get_float(step, "started", 0)).text,
                      label_count((size_t)count, "link").text);
    }
}

static void add_rdma_row(struct buffer *out, const char *name, const struct value *node)
{
    const struct value *selected = map_get(node, "chosen"), *write = map_get(node, "write");
    struct display_unit rate = unit_find("bit/s"), microseconds = unit_find("µs");
    table_begin_row(out);
    table_add_text(out, name);
    table_add_text(out, map_get_text(selected, "device"));
    table_add_text(out, map_get_text(selected, "transport"));
    table_add_number(out,
                     label_quantity(map_get_float(write, "latency_us", NAN), &microseconds).text);
    table_add_number(out, label_quantity(map_get_float(write, "bandwidth_bps", NAN), &rate).text);
    table_add_text(out, map_get_text(list_get(map_get(node, "problems"), 0), "problem")
                            ?: map_get_text(write, "skipped"));
}

static void add_rdma_table(struct page *page)
{
    autovalue struct value *rdma =
        page_read_document(page, "rdma-validate.yaml", VALIDATION_FORMAT_READ);
    const struct value *nodes = map_get(rdma, "nodes");
    if (value_get_count(nodes) == 0)
        return;
    struct buffer *out = &page->body;
    buffer_add_text(out, "<details><summary>RDMA devices and write tests</summary>\n");
    table_begin(out, (const char *[]){"Node", "Device", "Transport", ">Latency", ">Bandwidth", "",
                                      nullptr});
    size_t visible_count = 0;
    for (int wants_problem = 1; wants_problem >= 0; wants_problem--) {
        MAP_EACH (node, nodes) {
            if (value_is_truthy(map_get(node->value, "problems")) == wants_problem &&
                visible_count++ < MAX_ROWS)
                add_rdma_row(out, value_get_text(node->key), node->value);
        }
    }
    table_end(out, visible_count - MIN(visible_count, MAX_ROWS));
    buffer_add_text(out, "</details>\n");
}

static void add_node_table(struct buffer *out, const struct value *nodes)
{
    size_t rows = MIN(value_get_count(nodes), MAX_ROWS);
    html_printf(out, "<details><summary>%s</summary>\n",
                label_count(value_get_count(nodes), "node").text);
    table_begin(out, (const char *[]){"Node", "Address", "Testbed", "Ids", nullptr});
    for (size_t i = 0; i < rows; i++) {
        const struct value *node = list_get(nodes, i);
        autofree char *ids = text_join(map_get(node, "ids"), ", ");
        table_begin_row(out);
        table_add_text(out, map_get_text(node, "name"));
        table_add_text(out, map_get_text(node, "address"));
        table_add_text(out, map_get_text(node, "testbed"));
        table_add_text(out, ids);
    }
    table_end(out, value_get_count(nodes) - rows);
    buffer_add_text(out, "</details>\n");
}

void add_deployment_section(struct page *page, const struct run_model *run)
{
    if (run->service_count == 0)
        return;
    autovalue struct value *validation =
        page_read_abridged_document(page, "network-validate.yaml", VALIDATION_FORMAT_READ, "nodes");
    const struct value *links = map_get(validation, "links");
    evaluate_links(page, validation);
    if (!text_equal(map_get_text(validation, "verdict"), "mismatch"))
        add_recorded_mismatches(page, run);
    page_begin_section(page, "deployment", "Deployment");
    draw_topology(&page->body, run, validation);
    if (value_get_count(links) > 0)
        add_link_table(&page->body, links,
                       text_equal(map_get_text(validation, "verdict"), "mismatch"));
    else if (value_get_count(map_get(validation, "nodes")) > 0)
        page_add_note(page, "The links were shaped, but not measured.");
    add_rdma_table(page);
    add_node_table(&page->body, map_get(run->document, "nodes"));
}

#include "comparison.h"

#include "table.h"

#include "e2c/base/text.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MAX_PRINTED_CHANGES = 20, MAX_MINOR_CHANGES = 3, MAX_PRINTED_RESULTS = 40 };

/* Escapes untrusted text, so that it can neither control the terminal nor forge a line. */
PRINTF_LIKE(1) static void print_line(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    autofree char *line = xvasprintf(format, args);
    va_end(args);
    for (char *cursor = line; (cursor = strchr(cursor, '\n'));)
        *cursor = ' ';
    autobuffer struct buffer printable = {0};
    text_add_printable(&printable, line, strlen(line));
    puts(buffer_get_text(&printable));
}

static void print_omitted_count(size_t count)
{
    if (count > 0)
        print_line("  and %zu more, which `e2c diff --all` shows", count);
}

static void print_changes(const struct value *section, bool is_complete)
{
    const struct value *changes = map_get(section, "changes");
    size_t count = value_get_count(changes);
    size_t printed_count = 0, minor_count = 0;
    LIST_EACH (change, changes) {
        minor_count += map_get_bool(change, "minor", false);
        if (!is_complete &&
            (printed_count == MAX_PRINTED_CHANGES || minor_count > MAX_MINOR_CHANGES))
            break;
        print_line("  %s", map_get_text(change, "text"));
        printed_count++;
    }
    print_omitted_count(count - printed_count);
}

static void print_network(const struct value *network, bool is_complete)
{
    int compared = (int)map_get_int(network, "compared", 0);
    int unmatched = (int)map_get_int(network, "unmatched", 0);
    autofree char *rest =
        unmatched ? xasprintf("; %d measured on one side only", unmatched) : xstrdup("");
    if (compared == 0 && value_get_count(map_get(network, "changes")) == 0)
        print_line("network: no measurement to compare%s", rest);
    else
        print_line("network: %s (%d measurement%s compared%s)", map_get_text(network, "verdict"),
                   compared, compared == 1 ? "" : "s", rest);
    print_changes(network, is_complete);
}

static struct value *format_side_cell(const struct value *side)
{
    struct buffer text = {0};
    if (map_get(side, "mean"))
        buffer_printf(&text, "%.6g", map_get_float(side, "mean", 0));
    if (map_get(side, "deviation"))
        buffer_printf(&text, " sd %.3g n %d", map_get_float(side, "deviation", 0),
                      (int)map_get_int(side, "samples", 0));
    const struct value *texts = map_get(side, "texts");
    for (size_t i = 0; i < value_get_count(texts) && text.length < 40; i++) {
        buffer_printf(&text, "%s%.40s", text.length ? ", " : "",
                      value_get_text(list_get(texts, i)));
        if (value_get_count(texts) > 1)
            buffer_printf(&text, " x%d",
                          (int)value_as_int(list_get(map_get(side, "counts"), i), 0));
    }
    buffer_add_text(&text, text.length ? "" : "-");
    return value_from_buffer(&text);
}

/* Formats `difference` as a percentage of `reference`, A's mean, if that is meaningful. */
static char *format_difference(double difference, double reference, const char *sign)
{
    return reference == 0 ? xasprintf("%s%.3g", sign, difference)
                          : xasprintf("%s%.3g%%", sign, 100 * difference / fabs(reference));
}

/* A limit larger than the mean is shown in the result's own unit. */
static char *explain_basis(const struct value *item, double reference)
{
    double limit = map_get_float(item, "limit", -1);
    if (limit >= 0)
        return format_difference(limit, limit > fabs(reference) ? 0 : reference, " allows ");
    return map_get_text(item, "detail") ? xasprintf(" (%s)", map_get_text(item, "detail"))
                                        : xstrdup("");
}

static struct value *build_result_row(const struct value *item)
{
    double mean_a = map_get_float(map_get(item, "a"), "mean", NAN);
    double difference = map_get_float(map_get(item, "b"), "mean", NAN) - mean_a;
    autofree char *change = isnan(difference) || difference == 0
                                ? xstrdup("")
                                : format_difference(difference, mean_a, difference > 0 ? "+" : "");
    autofree char *limit = explain_basis(item, mean_a);
    const char *point = map_get_text(item, "point"),
               *configuration = map_get_text(item, "configuration");
    return LIST(value_ref(map_get(item, "name")),
                value_printf("%s%s%s", point, *point && *configuration ? " " : "", configuration),
                value_ref(map_get(item, "id")), format_side_cell(map_get(item, "a")),
                format_side_cell(map_get(item, "b")), value_string(change),
                value_printf("%s: %s%s", map_get_text(item, "verdict"), map_get_text(item, "basis"),
                             limit));
}

/* Differing results come first, so that they are truncated last. */
static void print_results(const struct value *results, bool is_complete)
{
    static const char *const verdict_order[] = {"differ", "inconclusive", "agree"};
    const struct value *items = map_get(results, "items");
    const char *reason = map_get_text(results, "reason");
    print_line("results: %s%s%s", map_get_text(results, "verdict"), reason ? ", as " : "",
               reason ?: "");
    autovalue struct value *rows = value_list();
    bool has_cases = false;
    for (size_t i = 0; i < ARRAY_LEN(verdict_order); i++) {
        LIST_EACH (item, items) {
            if (text_equal(map_get_text(item, "verdict"), verdict_order[i]) &&
                (is_complete || value_get_count(rows) < MAX_PRINTED_RESULTS))
                list_add(rows, build_result_row(item));
            has_cases |= *map_get_text(item, "point") || *map_get_text(item, "configuration");
        }
    }
    size_t printed_count = value_get_count(rows);
    if (printed_count == 0)
        return;
    list_insert(rows, 0,
                value_strings((const char *[]){"RESULT", has_cases ? "AT" : "", "ID", "A", "B",
                                               "CHANGE", "VERDICT", nullptr}));
    table_print(rows, 2);
    print_omitted_count(value_get_count(items) - printed_count);
    if (!reason && text_equal(map_get_text(results, "verdict"), "inconclusive"))
        print_line(" repeat the runs, or set the accepted difference with --tolerance");
}

static void print_best_point(const struct value *best)
{
    const char *point_a = map_get_text(map_get(best, "a"), "point") ?: "(none)";
    if (map_get_bool(best, "moved", false))
        print_line("best point: moved from %s to %s", point_a,
                   map_get_text(map_get(best, "b"), "point") ?: "(none)");
    else if (best)
        print_line("best point: the same, %s", point_a);
}

static void print_violations(const struct value *side, const char *key, const char *label)
{
    autofree char *checks = text_join(map_get(side, key), ", ");
    if (*checks)
        print_line("  %s: %s", label, checks);
}

void comparison_print(const struct value *comparison, bool show_all)
{
    for (const char *const *name = (const char *const[]){"a", "b", nullptr}; *name; name++) {
        const struct value *side = map_get(comparison, *name);
        print_line("%c: %s (%s, %s)", **name - 'a' + 'A', map_get_text(side, "path"),
                   map_get_text(side, "kind"), map_get_text(side, "status"));
        print_violations(side, "violations", "violations");
        print_violations(side, "allowed_violations", "allowed violations");
    }
    const struct value *inputs = map_get(comparison, "inputs");
    print_line("inputs: %s", value_get_count(map_get(inputs, "changes")) ? "differ" : "the same");
    print_changes(inputs, show_all);
    const struct value *environment = map_get(comparison, "environment");
    print_line("environment: %s", value_get_count(map_get(environment, "changes"))
                                      ? "not the same, which alone is no failure"
                                      : "the same");
    print_changes(environment, show_all);
    print_network(map_get(comparison, "network"), show_all);
    print_results(map_get(comparison, "results"), show_all);
    print_best_point(map_get(map_get(comparison, "results"), "best"));
    const struct value *outcome = map_get(comparison, "outcome");
    if (map_get_text(outcome, "reason"))
        print_line("outcome: %s, as %s", map_get_text(outcome, "verdict"),
                   map_get_text(outcome, "reason"));
    print_line("verdict: %s", map_get_text(comparison, "verdict"));
}

/* The topology diagram of layers, services and links. Each service is a column with a vertical
 * line. Each kind of link is an arrow between two such lines on its own row, so that labels cannot
 * overlap. */
#include "links.h"
#include "run.h"

#include "e2c/base/text.h"

#include <math.h>
#include <sys/param.h>

enum {
    MAX_COLUMNS = 8,
    MAX_ARROWS = 24,
    MARGIN = 20,
    MAX_COLUMN_WIDTH = 340,
    CARD_TOP = 38,
    CARD_LINE = 18,
    MAX_CARD_LINES = 5,
    ARROW_ROW = 54,
};

/* One service, or one layer if there are too many services. The last column may represent all
 * remaining ones. */
struct diagram_column {
    struct label layer;
    size_t first_service, service_count;
};

/* The node pairs between two columns that have the same specification. */
struct arrow {
    size_t from, to;
    const char *specified;
    struct value *links;
    enum severity_level level;
};

struct topology_diagram {
    const struct run_model *run;
    struct diagram_column columns[MAX_COLUMNS];
    size_t column_count;
    struct arrow *arrows;
    size_t arrow_count;
    double left, column_width, card_bottom;
};

static void make_columns(struct topology_diagram *diagram)
{
    const struct run_model *run = diagram->run;
    struct diagram_column *last = nullptr;
    for (size_t i = 0; i < run->service_count; i++) {
        bool shares_layer = last && text_equal(last->layer.text, run->services[i].layer.text);
        if (last && run->service_count > MAX_COLUMNS && shares_layer) {
            last->service_count++;
        } else if (last && diagram->column_count == MAX_COLUMNS) {
            last->layer = label_printf("other layers");
            last->service_count++;
        } else {
            last = &diagram->columns[diagram->column_count++];
            *last = (struct diagram_column){run->services[i].layer, i, 1};
        }
    }
    diagram->column_width =
        fmin((SVG_WIDTH - 2.0 * MARGIN) / (double)diagram->column_count, MAX_COLUMN_WIDTH);
    diagram->left = (SVG_WIDTH - diagram->column_width * (double)diagram->column_count) / 2;
}

static size_t find_column(const struct topology_diagram *diagram, const char *name)
{
    const struct run_node *node = run_find_node(diagram->run, name);
    for (size_t i = 0; node && i < diagram->column_count; i++) {
        if (node->service - diagram->columns[i].first_service < diagram->columns[i].service_count)
            return i;
    }
    return SIZE_MAX;
}

static void add_link(struct topology_diagram *diagram, const struct value *link)
{
    size_t from = find_column(diagram, map_get_text(link, "src"));
    size_t to = find_column(diagram, map_get_text(link, "dst"));
    const char *specified = map_get_text(link, "asked");
    if (from == SIZE_MAX)
        return;
    enum severity_level level = get_status_level(map_get_text(link, "verdict"));
    bool is_placed = false;
    for (size_t i = 0; i < diagram->arrow_count; i++) {
        /* A read-back mismatch names no rule, so it applies to every arrow that it may concern. */
        struct arrow *arrow = &diagram->arrows[i];
        if (arrow->from != from || (to != SIZE_MAX && arrow->to != to) ||
            (specified && !text_equal(arrow->specified, specified)))
            continue;
        is_placed = true;
        if (!map_get(link, "verdict"))
            continue;
        list_add(arrow->links, value_ref(link));
        arrow->level = MAX(arrow->level, level);
    }
    if (!is_placed && to != SIZE_MAX)
        *APPEND(diagram->arrows, diagram->arrow_count) = (struct arrow){
            from, to, specified ?: "as in network.yaml", LIST(value_ref(link)), level};
}

/* Returns the check `name` of the arrow's pairs that deviates most from its specification, or
 * NULL. */
static const struct value *find_worst_check(const struct arrow *arrow, const char *name)
{
    const struct value *worst_check = nullptr;
    double max_distance = -1;
    LIST_EACH (link, arrow->links) {
        const struct value *check = map_get(link, name);
        double distance =
            fabs(map_get_float(check, "measured", NAN) - map_get_float(check, "asked", 0));
        if (link_check_is_informative(check) && distance > max_distance) {
            max_distance = distance;
            worst_check = check;
        }
    }
    return worst_check;
}

static struct label describe_measured(const struct arrow *arrow)
{
    autobuffer struct buffer text = {0};
    MAP_EACH (each, list_get(arrow->links, 0)) {
        const char *name = value_get_text(each->key) ?: "";
        const struct value *check = find_worst_check(arrow, name);
        if (!check)
            continue;
        buffer_printf(&text, "%s%s", text.length ? ", " : "measured ",
                      link_format_value(check, map_get_float(check, "measured", NAN)).text);
        if (!text_is_one_of(name, (const char *[]){"delay", "rate", nullptr}))
            buffer_printf(&text, " %s", name);
    }
    const char *const verdicts[] = {" ✓", "", " (inconclusive)", " ✗ mismatch"};
    return label_printf("%s%s", text.length ? fit_text(text.data, 760).text : "not measured",
                        verdicts[arrow->level]);
}

static double get_column_centre(const struct topology_diagram *diagram, size_t column)
{
    return diagram->left + ((double)column + 0.5) * diagram->column_width;
}

static void draw_arrow_label(struct buffer *out, const char *class, double x, double y,
                             const char *text)
{
    double endpoint = measure_text(text) / 2;
    svg_add_text(out, class, fmin(fmax(x, endpoint + 4), SVG_WIDTH - endpoint - 4), y, text);
}

static void draw_arrow(struct buffer *out, const struct topology_diagram *diagram,
                       const struct arrow *arrow, double y)
{
    double from = get_column_centre(diagram, arrow->from),
           to = get_column_centre(diagram, arrow->to);
    bool is_inward = arrow->from == arrow->to;
    if (is_inward) {
        from -= 40;
        to += 40;
    }
    double back = to > from ? -10 : 10;
    html_printf(out,
                "<g class=\"link %s\"><path class=\"shaft\" d=\"M%.1f %.1fH%.1f\"/>"
                "<path class=\"head\" d=\"M%.1f %.1fl%.0f-5v10z\"/>"
                "<circle class=\"head\" cx=\"%.1f\" cy=\"%.1f\" r=\"3.5\"/>\n",
                get_level_class(arrow->level), from, y, to + back, to, y, back, from, y);
    draw_arrow_label(out, "middle halo", (from + to) / 2, y - 8,
                     label_printf("%sasked %s", is_inward ? "among its nodes: " : "",
                                  fit_text(arrow->specified, 700).text)
                         .text);
    draw_arrow_label(out, "middle halo measured", (from + to) / 2, y + 18,
                     describe_measured(arrow).text);
    buffer_add_text(out, "</g>\n");
}

/* Returns the lines of a column's card; the first is its heading. */
static struct value *describe_column(const struct topology_diagram *diagram,
                                     const struct diagram_column *column)
{
    const struct run_service *services = &diagram->run->services[column->first_service];
    struct value *lines = value_list();
    if (column->service_count > 1) {
        list_add(lines, value_string(label_count(column->service_count, "service").text));
        for (size_t i = 0; i < column->service_count; i++)
            list_add(lines, value_printf("%s ×%zu", services[i].name.text,
                                         value_get_count(services[i].nodes)));
    } else {
        autofree char *names = text_fold_names(services->nodes);
        list_add(lines,
                 value_printf("%s ×%zu", services->name.text, value_get_count(services->nodes)));
        list_add(lines, value_string(names));
        MAP_EACH (role, services->roles)
            list_add(lines, value_printf("%s ×%ld", value_get_text(role->key),
                                         (long)role->value->integer));
    }
    size_t count = value_get_count(lines);
    if (count > MAX_CARD_LINES) {
        while (value_get_count(lines) >= MAX_CARD_LINES)
            list_remove(lines, value_get_count(lines) - 1);
        list_add(lines, value_printf("and %zu more", count - value_get_count(lines)));
    }
    return lines;
}

static void draw_card(struct buffer *out, const struct topology_diagram *diagram, size_t column,
                      const struct value *lines)
{
    double centre = get_column_centre(diagram, column), endpoint = diagram->column_width / 2 - 14;
    autofree char *full_text = text_join(lines, "\n");
    svg_add_rect(out, "card",
                 (struct box){centre - endpoint, CARD_TOP, centre + endpoint, diagram->card_bottom},
                 label_printf("%s", full_text).text);
    for (size_t i = 0; i < value_get_count(lines); i++)
        svg_add_text(
            out, i ? "tick middle" : "strong middle", centre, CARD_TOP + 22 + (double)i * CARD_LINE,
            fit_name(value_get_text(list_get(lines, i)), (2 * endpoint - 8) / (i ? 1 : 1.15)).text);
}

static void draw_layers(struct buffer *out, const struct topology_diagram *diagram)
{
    size_t colour = 0;
    for (size_t first = 0, end = 0; first < diagram->column_count; first = end) {
        const char *name = diagram->columns[first].layer.text;
        while (end < diagram->column_count && text_equal(diagram->columns[end].layer.text, name))
            end++;
        struct box box = {diagram->left + (double)first * diagram->column_width + 5, 6,
                          diagram->left + (double)end * diagram->column_width - 5,
                          diagram->card_bottom + 9};
        svg_add_rect(out, label_printf("layer c%zu", colour++ % SERIES_COLOURS).text, box, nullptr);
        svg_add_text(out, "title middle", (box.left + box.right) / 2, 28,
                     fit_name(name, (box.right - box.left) / 1.4).text);
    }
}

void draw_topology(struct buffer *out, const struct run_model *run, const struct value *validation)
{
    struct topology_diagram diagram = {.run = run};
    make_columns(&diagram);
    LIST_EACH (link, map_get(validation, "links"))
        add_link(&diagram, link);
    LIST_EACH (link, map_get(validation, "shaped"))
        add_link(&diagram, link);
    autovalue struct value *cards = value_list();
    size_t line_count = 0, visible_count = MIN(diagram.arrow_count, MAX_ARROWS);
    for (size_t i = 0; i < diagram.column_count; i++) {
        list_add(cards, describe_column(&diagram, &diagram.columns[i]));
        line_count = MAX(line_count, value_get_count(list_get(cards, i)));
    }
    diagram.card_bottom = CARD_TOP + 16 + (double)line_count * CARD_LINE;
    double height =
        diagram.card_bottom + 16 + (visible_count ? (double)visible_count * ARROW_ROW + 6 : 0);

    svg_begin(out, "Layers, services and links", SVG_WIDTH, height, nullptr);
    draw_layers(out, &diagram);
    for (size_t i = 0; i < diagram.column_count; i++) {
        double x = get_column_centre(&diagram, i);
        if (visible_count > 0)
            svg_add_line(out, "lifeline", (struct box){x, diagram.card_bottom, x, height - 6});
        draw_card(out, &diagram, i, list_get(cards, i));
    }
    for (size_t i = 0; i < diagram.arrow_count; i++) {
        if (i < visible_count)
            draw_arrow(out, &diagram, &diagram.arrows[i],
                       diagram.card_bottom + 44 + (double)i * ARROW_ROW);
        value_unref(diagram.arrows[i].links);
    }
    svg_end(out);
    if (diagram.arrow_count > visible_count)
        html_printf(out, "<p class=\"note\">Left out of the diagram: %s.</p>\n",
                    label_count(diagram.arrow_count - visible_count, "more link").text);
    free(diagram.arrows);
}

/* The provenance section: a summary of provenance.json. */
#include "pages.h"
#include "svg.h"

#include "e2c/base/collections.h"
#include "e2c/base/text.h"
#include "e2c/record/provenance.h"

enum { MAX_COMMANDS = 20, MAX_SYSTEMS = 12 };

static void add_commands(struct buffer *out, const struct value *commands)
{
    for (size_t i = 0; i < value_get_count(commands) && i < MAX_COMMANDS; i++) {
        autofree char *line = format_command_line(map_get(list_get(commands, i), "argv"));
        html_printf(out, "<dt>%s</dt><dd><code>", i == 0 ? "Command" : "then");
        add_truncated(out, line);
        buffer_add_text(out, "</code></dd>\n");
    }
    if (value_get_count(commands) > MAX_COMMANDS)
        add_definition(out, "then",
                       label_count(value_get_count(commands) - MAX_COMMANDS, "more command").text);
}

/* A sweep's record is its first run's, whose settings include that point's. */
static void add_settings(struct buffer *out, const struct value *document,
                         const struct value *record)
{
    const struct value *words = map_get(document, "points")
                                    ? map_get(map_get(document, "options"), "settings")
                                    : map_get(map_get(record, "options"), "set");
    autofree char *settings = format_command_line(words);
    add_definition(out, "Set", settings);
    MAP_EACH (step, map_get(map_get(document, "sweep"), "reused"))
        add_definition(
            out, label_printf("Step %s", value_get_text(step->key)).text,
            label_printf("kept from the sweep's %s", value_get_text(step->value) ?: "").text);
}

static void add_record(struct buffer *out, const struct value *record)
{
    add_definition(out, "Seed", map_get_text(record, "seed"));
    MAP_EACH (tree, map_get(record, "git")) {
        if (map_get_text(tree->value, "commit"))
            add_definition(out, label_printf("Commit of the %s", value_get_text(tree->key)).text,
                           label_printf("%s%s", map_get_text(tree->value, "commit"),
                                        map_get_bool(tree->value, "dirty", false)
                                            ? ", with uncommitted changes"
                                            : "")
                               .text);
    }
}

static char *describe_system(const struct value *node)
{
    const struct value *hardware = map_get(node, "hardware");
    const struct value *distribution = map_get(node, "distribution");
    struct display_unit bytes = unit_find("bytes");
    const char *kernel = map_get_text(map_get(node, "kernel"), "release");
    int64_t cpus = map_get_int(hardware, "usable_cpus", 0);
    double memory = map_get_float(hardware, "usable_memory_bytes", 0);
    autovalue struct value *parts =
        LIST(value_string(map_get_text(hardware, "cpu")),
             cpus > 0 ? value_string(label_count((size_t)cpus, "CPU").text) : nullptr,
             memory > 0 ? value_string(label_quantity(memory, &bytes).text) : nullptr,
             value_string(map_get_text(distribution, "description")
                              ?: map_get_text(distribution, "name")),
             kernel ? value_printf("Linux %s", kernel) : nullptr);
    return text_join(parts, ", ");
}

static void add_systems(struct buffer *out, const struct provenance *provenance)
{
    autoerror struct error ignored = {0};
    autovalue struct value *nodes = provenance_read_nodes(provenance, &ignored);
    autovalue struct value *systems = value_map();
    MAP_EACH (node, nodes) {
        autofree char *system = describe_system(node->value);
        list_add(map_ensure_list(systems, system), value_ref(node->key));
    }
    for (size_t i = 0; i < value_get_count(systems) && i < MAX_SYSTEMS; i++) {
        autofree char *names = text_fold_names(systems->map.pairs[i].value);
        add_definition(out, fit_name(names, 220).text, value_get_text(systems->map.pairs[i].key));
    }
    if (value_get_count(systems) > MAX_SYSTEMS)
        add_definition(out, "Others",
                       label_count(value_get_count(systems) - MAX_SYSTEMS, "more kind").text);
}

void add_provenance_section(struct page *page, const struct value *document)
{
    autoerror struct error ignored = {0};
    scoped(provenance) struct provenance *provenance = provenance_open(page->directory, &ignored);
    /* The results of an unpacked archive lack the input copies that provenance_open() requires. */
    autovalue struct value *fallback_record =
        provenance ? nullptr : page_read_document(page, "provenance.json", PROVENANCE_FORMAT);
    struct buffer *out = &page->body;
    page_begin_section(page, "provenance", "Provenance");
    buffer_add_text(out, "<dl class=\"pairs\">\n");
    add_commands(out, map_get(document, "commands"));
    add_definition(out, "Scenario", map_get_text(document, "scenario"));
    add_definition(out, "Artifacts", map_get_text(document, "artifacts"));
    add_definition(out, "Began", label_date(map_get_float(document, "started", 0)).text);
    if (map_get(document, "ended"))
        add_definition(out, "Ended", label_date(map_get_float(document, "ended", 0)).text);
    add_settings(out, document, provenance ? provenance->record : fallback_record);
    add_record(out, provenance ? provenance->record : fallback_record);
    if (provenance)
        add_systems(out, provenance);
    buffer_add_text(out, "</dl>\n");
}

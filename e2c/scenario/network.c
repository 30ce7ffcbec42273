/* network.yaml: defaults, rules and timed events. */
#include "read.h"

#include "e2c/base/text.h"
#include "e2c/base/units.h"

#include <string.h>

enum { MAX_QUEUE_PACKETS = 10000000 };

#define SHAPE_KEYS(prefix)                                                                         \
    prefix "delay", prefix "rate", prefix "loss", prefix "jitter", prefix "reorder",               \
        prefix "duplicate", prefix "corrupt", prefix "queue", prefix "compensate"
#define RULE_KEYS "src", "dst", SHAPE_KEYS(""), "rate_scope", "symmetric", "optional"
#define DEFAULT_KEYS SHAPE_KEYS("default_"), SHAPE_KEYS("def_")

static const char *const file_keys[] = {"networks", "events", nullptr};
static const char *const rule_keys[] = {RULE_KEYS, nullptr};
static const char *const default_keys[] = {DEFAULT_KEYS, nullptr};
static const char *const event_keys[] = {"at", "cut", "heal", RULE_KEYS, nullptr};

/* The map whose fields are being read into a shape. */
struct shape_reader {
    const struct value *map;
    const char *prefix;
    struct shape *shape;
    struct diagnostics *diagnostics;
};

/* Returns a quantity as written, or NULL if it is missing or after adding a diagnostic. */
static const char *get_quantity_text(const struct value *map, const char *key,
                                     struct diagnostics *diagnostics)
{
    const struct value *value = field_get_or_warn(map, key, diagnostics);
    autofree char *description = xasprintf("'%s'", key);
    if (value && !scalar_get_text(value))
        field_reject(value, description, "a single value", diagnostics);
    return scalar_get_text(value);
}

[[nodiscard]] static bool accept_parsed(int result, const struct value *map, const char *key,
                                        struct error *err, struct diagnostics *diagnostics)
{
    if (result == 0)
        return true;
    error_wrap(err, "%s", key);
    error_locate(err, map_get(map, key)->location);
    diagnose_error(diagnostics, err);
    return false;
}

static void read_amount(const struct shape_reader *reader, const char *name, enum shape_field field,
                        int (*parse)(const char *, uint64_t *, struct error *), uint64_t *out)
{
    autoerror struct error err = {0};
    autofree char *key = xasprintf("%s%s", reader->prefix, name);
    const char *text = get_quantity_text(reader->map, key, reader->diagnostics);
    if (text && accept_parsed(parse(text, out, &err), reader->map, key, &err, reader->diagnostics))
        reader->shape->set_fields |= field;
}

static void read_percent(const struct shape_reader *reader, const char *name,
                         enum shape_field field, double *out)
{
    autoerror struct error err = {0};
    autofree char *key = xasprintf("%s%s", reader->prefix, name);
    const char *text = get_quantity_text(reader->map, key, reader->diagnostics);
    if (text &&
        accept_parsed(parse_percent(text, out, &err), reader->map, key, &err, reader->diagnostics))
        reader->shape->set_fields |= field;
}

static struct shape read_shape(const struct value *map, const char *prefix,
                               struct diagnostics *diagnostics)
{
    struct shape shape = {0};
    const struct shape_reader reader = {map, prefix, &shape, diagnostics};
    read_amount(&reader, "delay", SHAPE_DELAY, parse_delay, &shape.delay_us);
    read_amount(&reader, "jitter", SHAPE_JITTER, parse_delay, &shape.jitter_us);
    read_amount(&reader, "rate", SHAPE_RATE, parse_rate, &shape.rate_bps);
    read_percent(&reader, "loss", SHAPE_LOSS, &shape.loss_percent);
    read_percent(&reader, "duplicate", SHAPE_DUPLICATE, &shape.duplicate_percent);
    read_percent(&reader, "corrupt", SHAPE_CORRUPT, &shape.corrupt_percent);
    read_percent(&reader, "reorder", SHAPE_REORDER, &shape.reorder_percent);

    autofree char *queue = xasprintf("%squeue", prefix);
    int64_t packets = 0;
    if (field_read_integer(map, queue, 1, MAX_QUEUE_PACKETS, &packets, diagnostics))
        shape.set_fields |= packets ? SHAPE_QUEUE : 0;
    else
        diagnose_hint(diagnostics, "a queue is counted in packets");
    shape.queue_packets = (uint64_t)packets;

    autofree char *compensate = xasprintf("%scompensate", prefix);
    if (field_get_or_warn(map, compensate, diagnostics) &&
        field_read_boolean(map, compensate, &shape.compensate, diagnostics))
        shape.set_fields |= SHAPE_COMPENSATE;
    return shape;
}

static void read_rate_scope(const struct value *map, unsigned number, struct shape *shape,
                            struct diagnostics *diagnostics)
{
    const struct value *scope = field_get_or_warn(map, "rate_scope", diagnostics);
    if (!scope)
        return;
    autofree char *word = text_to_lower(scalar_get_text(scope) ? scalar_get_text(scope) : "");
    if (!text_is_one_of(word, (const char *[]){"shared", "pair", "per_pair", nullptr})) {
        field_reject(scope, "'rate_scope'", "'pair' or 'shared'", diagnostics);
        return;
    }
    shape->set_fields |= SHAPE_RATE_SCOPE;
    shape->rate_group = text_equal(word, "shared") ? number : 0;
}

/* One selector, or a list of them. */
[[nodiscard]] static struct value *read_selector(const struct value *map, const char *key,
                                                 struct diagnostics *diagnostics)
{
    const struct value *input_value = map_get(map, key);
    if (!input_value)
        return nullptr;
    autovalue struct value *parts =
        value_is(input_value, VALUE_LIST) && value_get_count(input_value)
            ? value_ref(input_value)
            : LIST(value_ref(input_value));
    autobuffer struct buffer text = {0};
    LIST_EACH (part, parts) {
        if (!scalar_get_text(part)) {
            autofree char *description = xasprintf("'%s'", key);
            field_reject(part, description, "a selector, such as a layer's name", diagnostics);
            return nullptr;
        }
        buffer_printf(&text, "%s%s", text.length ? ", " : "", scalar_get_text(part));
    }
    struct value *selector = value_from_buffer(&text);
    selector->location = input_value->location;
    return selector;
}

/* Returns false, with nothing to free, if the rule lacks `src` or `dst`. */
[[nodiscard]] static bool read_rule(const struct value *input_value, const char *const *keys,
                                    const char *description, unsigned number,
                                    struct network_rule *rule, struct diagnostics *diagnostics)
{
    autovalue struct value *map = value_copy(input_value);
    if (map_get(map, "symetric") && !map_get(map, "symmetric")) { /* as early EnOSlib spelt it */
        map_set(map, "symmetric", value_ref(map_get(map, "symetric")));
        map_remove(map, "symetric");
    }
    size_t unknown = fields_check(map, keys, description, SEVERITY_ERROR, diagnostics);
    *rule =
        (struct network_rule){.shape = read_shape(map, "", diagnostics), .location = map->location};
    read_rate_scope(map, number, &rule->shape, diagnostics);
    field_read_boolean(map, "symmetric", &rule->symmetric, diagnostics);
    field_read_boolean(map, "optional", &rule->optional, diagnostics);

    autovalue struct value *src = read_selector(map, "src", diagnostics);
    autovalue struct value *dst = read_selector(map, "dst", diagnostics);
    if (!unknown && (!map_get(map, "src") || !map_get(map, "dst"))) {
        diagnose(diagnostics, SEVERITY_ERROR, map->location, "%s needs '%s'", description,
                 map_get(map, "src") ? "dst" : "src");
        diagnose_hint(diagnostics,
                      "add it, or remove the '- ' if these keys belong to the item above");
    }
    if (!src || !dst)
        return false;
    rule->src = STEAL(src);
    rule->dst = STEAL(dst);
    return true;
}

static bool has_defaults(const struct value *map)
{
    if (map_get(map, "src") || map_get(map, "dst"))
        return false;
    MAP_EACH (each, map) {
        if (value_get_text(each->key) && text_starts_with(value_get_text(each->key), "def"))
            return true;
    }
    return false;
}

static void read_defaults(struct scenario *scenario, const struct value *map,
                          struct diagnostics *diagnostics)
{
    static const char *const prefixes[] = {"default_", "def_"};
    fields_check(map, default_keys, "the network's defaults", SEVERITY_ERROR, diagnostics);
    for (size_t i = 0; i < ARRAY_LEN(prefixes); i++) {
        struct shape shape = read_shape(map, prefixes[i], diagnostics);
        if (shape.set_fields & scenario->network_defaults.set_fields) {
            diagnose(diagnostics, SEVERITY_ERROR, map->location,
                     "a default is given a second time");
            diagnose_hint(diagnostics, "defaults apply to the whole network: keep one of each");
        }
        shape_merge(&scenario->network_defaults, &shape);
    }
    scenario->network_defaults_location = map->location;
}

static void read_network_item(struct scenario *scenario, const struct value *map,
                              struct diagnostics *diagnostics)
{
    struct network_rule rule;
    if (!field_expect(map, VALUE_MAP, "an item of 'networks'", diagnostics))
        return;
    if (has_defaults(map))
        read_defaults(scenario, map, diagnostics);
    else if (read_rule(map, rule_keys, "a network rule", (unsigned)scenario->rule_count + 1, &rule,
                       diagnostics))
        *APPEND(scenario->rules, scenario->rule_count) = rule;
}

static enum link_action read_action(const struct value *map, const struct shape *shape,
                                    bool is_valid, struct diagnostics *diagnostics)
{
    bool cut = false;
    bool heal = false;
    is_valid &= field_read_boolean(map, "cut", &cut, diagnostics);
    is_valid &= field_read_boolean(map, "heal", &heal, diagnostics);
    int actions = cut + heal + (shape->set_fields != 0);
    if (is_valid && actions != 1) {
        diagnose(diagnostics, SEVERITY_ERROR, map->location,
                 actions ? "this event does more than one thing" : "this event does nothing");
        diagnose_hint(diagnostics, "give 'cut: true', or 'heal: true', or fields such as 'delay'");
    }
    return cut ? LINK_CUT : heal ? LINK_HEAL : LINK_CHANGE;
}

static void read_event(struct scenario *scenario, const struct value *map,
                       struct diagnostics *diagnostics)
{
    if (!field_expect(map, VALUE_MAP, "an item of 'events'", diagnostics))
        return;
    struct network_event event = {0};
    size_t before = diagnostics->count;
    unsigned number = (unsigned)(scenario->rule_count + scenario->event_count) + 1;
    bool has_ends = read_rule(map, event_keys, "a network event", number, &event.rule, diagnostics);
    event.action = read_action(map, &event.rule.shape, diagnostics->count == before, diagnostics);

    autoerror struct error err = {0};
    const char *cursor = scalar_get_text(map_get(map, "at"));
    if (cursor) {
        (void)accept_parsed(parse_delay(cursor, &event.at_us, &err), map, "at", &err, diagnostics);
    } else {
        diagnose(diagnostics, SEVERITY_ERROR, map->location, "a network event needs 'at'");
        diagnose_hint(diagnostics, "give the time after launch begins, as in 'at: 5s'");
    }
    if (has_ends)
        *APPEND(scenario->events, scenario->event_count) = event;
}

/* Of pointers into one array, whose order breaks ties. */
static int compare_events(const void *left, const void *right)
{
    const struct network_event *a = *(const struct network_event *const *)left;
    const struct network_event *b = *(const struct network_event *const *)right;
    return a->at_us != b->at_us ? (a->at_us > b->at_us) - (a->at_us < b->at_us) : (a > b) - (a < b);
}

/* By time, and in the file's order among those at one time. */
static void sort_events(struct scenario *scenario)
{
    size_t count = scenario->event_count;
    autofree struct network_event *unsorted = STEAL(scenario->events);
    autofree const struct network_event **order = xcalloc(count + 1, sizeof *order);
    for (size_t i = 0; i < count; i++)
        order[i] = &unsorted[i];
    qsort(order, count, sizeof *order, compare_events);
    scenario->event_count = 0;
    for (size_t i = 0; i < count; i++)
        *APPEND(scenario->events, scenario->event_count) = *order[i];
}

/* `all_fields` has the fields set by any rule, event or default, since these are merged. */
static void check_effect(const struct network_rule *rule, unsigned all_fields,
                         struct diagnostics *diagnostics)
{
    const struct shape *shape = &rule->shape;
    if (shape->reorder_percent > 0 && !(all_fields & (SHAPE_DELAY | SHAPE_JITTER)))
        diagnose(diagnostics, SEVERITY_ERROR, rule->location,
                 "'reorder' lets packets skip the delay, so it does nothing without 'delay'");
    if ((shape->rate_group || shape->queue_packets) && !(all_fields & SHAPE_RATE))
        diagnose(diagnostics, SEVERITY_WARNING, rule->location, "'%s' does nothing without 'rate'",
                 shape->rate_group ? "rate_scope" : "queue");
    if (shape->jitter_us > shape->delay_us && (shape->set_fields | ~all_fields) & SHAPE_DELAY)
        diagnose(diagnostics, SEVERITY_ERROR, rule->location,
                 "'jitter' exceeds 'delay'; no packet can arrive early, so the mean delay would be "
                 "higher than specified");
}

static void check_effects(const struct scenario *scenario, struct diagnostics *diagnostics)
{
    unsigned all_fields = scenario->network_defaults.set_fields;
    for (size_t i = 0; i < scenario->rule_count; i++)
        all_fields |= scenario->rules[i].shape.set_fields;
    for (size_t i = 0; i < scenario->event_count; i++)
        all_fields |= scenario->events[i].rule.shape.set_fields;
    for (size_t i = 0; i < scenario->rule_count; i++) {
        const struct network_rule *rule = &scenario->rules[i];
        if (!rule->shape.set_fields && !scenario->network_defaults.set_fields)
            diagnose(diagnostics, SEVERITY_WARNING, rule->location,
                     "this rule gives no delay, rate, loss or other field, so it shapes nothing");
        check_effect(rule, all_fields, diagnostics);
    }
    for (size_t i = 0; i < scenario->event_count; i++)
        check_effect(&scenario->events[i].rule, all_fields, diagnostics);
}

void network_read(struct scenario *scenario, const struct value *file,
                  struct diagnostics *diagnostics)
{
    if (file->type == VALUE_NULL)
        return;
    if (!field_expect(file, VALUE_MAP, "the file", diagnostics)) {
        diagnose_hint(diagnostics, "begin it with 'networks:', followed by a list of rules");
        return;
    }
    size_t errors_before = diagnostics_count(diagnostics, SEVERITY_ERROR);
    fields_check(file, file_keys, "network.yaml", SEVERITY_ERROR, diagnostics);
    const struct value *networks = field_get(file, "networks");
    if (networks && field_expect(networks, VALUE_LIST, "'networks'", diagnostics)) {
        LIST_EACH (item, networks)
            read_network_item(scenario, item, diagnostics);
    }
    const struct value *events = field_get(file, "events");
    if (events && field_expect(events, VALUE_LIST, "'events'", diagnostics)) {
        LIST_EACH (item, events)
            read_event(scenario, item, diagnostics);
        sort_events(scenario);
    }
    if (diagnostics_count(diagnostics, SEVERITY_ERROR) == errors_before)
        check_effects(scenario, diagnostics);
}

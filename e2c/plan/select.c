/* Selectors over a plan's nodes and roles. */
#include "pattern.h"

#include "e2c/base/text.h"
#include "e2c/scenario/fields.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

/* An ordered set of indexes below a bound. */
struct selection {
    struct index_set set;
    bool *is_selected;
};

static struct selection selection_create(size_t bound)
{
    return (struct selection){.is_selected = xcalloc(bound + 1, sizeof(bool))};
}

static void selection_clear(struct selection *selection)
{
    index_set_clear(&selection->set);
    free(selection->is_selected);
}
#define autoselection [[gnu::cleanup(selection_clear)]]

static void selection_add(struct selection *selection, size_t index)
{
    if (!selection->is_selected[index])
        *APPEND(selection->set.items, selection->set.count) = index;
    selection->is_selected[index] = true;
}

static void selection_add_all(struct selection *selection, const struct index_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        selection_add(selection, set->items[i]);
}

/* Retains the indexes that are in `other` if `keep_shared`, otherwise those that are not. */
static void selection_filter(struct selection *selection, const struct selection *other,
                             bool keep_shared)
{
    size_t retained_count = 0;
    for (size_t i = 0; i < selection->set.count; i++) {
        size_t index = selection->set.items[i];
        selection->is_selected[index] = other->is_selected[index] == keep_shared;
        if (selection->is_selected[index])
            selection->set.items[retained_count++] = index;
    }
    selection->set.count = retained_count;
}

static void apply_subscript(const struct term *term, struct selection *selection)
{
    long count = (long)selection->set.count;
    long first = term->first < 0 ? term->first + count : term->first;
    long last = term->last < 0 ? first : term->last;
    size_t retained_count = 0;
    for (long i = 0; i < count; i++) {
        size_t index = selection->set.items[i];
        selection->is_selected[index] = i >= first && i <= last;
        if (selection->is_selected[index])
            selection->set.items[retained_count++] = index;
    }
    selection->set.count = retained_count;
}

enum selector_target { TARGET_NODES, TARGET_ROLES };

static size_t get_target_count(const struct plan *plan, enum selector_target target)
{
    return target == TARGET_NODES ? plan->node_count
                                  : plan->role_count + plan->index->placeholder_role_count;
}

static void select_name(const struct index_entry *name, enum selector_target target,
                        struct selection *selection)
{
    if (target == TARGET_NODES)
        selection_add_all(selection, &name->nodes);
    else if (name->kinds & NAME_ID)
        selection_add(selection, name->role);
}

/* Adds the names that `term` matches. For TARGET_ROLES only ids match. */
[[nodiscard]] static int match_names(const struct plan *plan, const struct term *term,
                                     enum selector_target target, struct selection *selection,
                                     struct error *err)
{
    const struct plan_index *index = plan->index;
    const struct index_entry *exact = index_find(index, term->base);
    if (exact)
        select_name(exact, target, selection);
    for (size_t i = 0; !exact && !term_is_literal(term) && i < index->name_count; i++) {
        int matches = term_matches(term, index->names[i].text, err);
        if (matches < 0)
            return -1;
        if (matches)
            select_name(&index->names[i], target, selection);
    }
    if (selection->set.count > 0 || exact) {
        if (term->has_subscript)
            apply_subscript(term, selection);
        return 0;
    }
    for (size_t i = 0; strchr(term->text, '[') && i < index->name_count; i++) {
        if (term_matches_folded(term, index->names[i].text))
            select_name(&index->names[i], target, selection);
    }
    return 0;
}

static bool has_cluster(const struct value *settings, const char *word)
{
    const char *cluster = map_get_text(settings, "cluster");
    return cluster && strcasecmp(cluster, word) == 0;
}

/* Returns whether an unmatched `term` looks like a host name that a testbed may assign, instead of
 * a misspelt id: `nova-3.lyon.grid5000.fr`, `nova*`, `*.grid5000.fr`, `10.0.0.*`. */
static bool is_pending_host_name(const struct plan *plan, const struct term *term)
{
    if (plan->index->unnamed.count == 0)
        return false;
    const char *text = term->text + strspn(term->text, "~^(");
    autofree char *label = xstrndup(text, strcspn(text, ".*?[\\"));
    autofree char *word = xstrndup(text, strcspn(text, "-.*?[\\|"));
    const struct index_entry *group = index_find(plan->index, label);
    if (group && group->kinds != NAME_NODE)
        return false;
    LIST_EACH (layer, plan->scenario->layers) {
        if (field_find_typo(nullptr, label, (const char *[]){value_get_text(layer), nullptr}))
            return false;
    }
    for (size_t i = 0; i < plan->scenario->service_count; i++) {
        const struct service *service = &plan->scenario->services[i];
        if (has_cluster(service->metadata, word) || has_cluster(service->testbed->settings, word))
            return true;
    }
    return strpbrk(label, "0123456789") || text_ends_with(label, "-") || strstr(text, "grid5000") ||
           strstr(text, "cloudlab");
}

/* Returns whether `term` may refer to ids or nodes that are missing because of an earlier error. */
static bool may_refer_to(const struct term *term, const char *stem)
{
    size_t literal = strcspn(term->text, "*?[");
    return term->regex || term->has_subscript || text_starts_with(term->text, "node") ||
           strncmp(term->text, stem, MIN(literal, strlen(stem))) == 0;
}

[[nodiscard]] static int match_nodes(const struct plan *plan, const struct term *term,
                                     struct selection *nodes, struct error *err)
{
    if (match_names(plan, term, TARGET_NODES, nodes, err) < 0)
        return -1;
    if (nodes->set.count == 0 && term->sign != TERM_EXCLUSION && is_pending_host_name(plan, term))
        selection_add_all(nodes, &plan->index->unnamed);
    MAP_EACH (each, plan->index->unresolved) {
        if (nodes->set.count == 0 && term->sign != TERM_EXCLUSION &&
            may_refer_to(term, value_get_text(each->key)))
            selection_add(nodes, (size_t)each->value->integer);
    }
    return 0;
}

/* Ids take precedence. A term that names groups or nodes selects every role of those nodes. */
[[nodiscard]] static int match_roles(const struct plan *plan, const struct term *term,
                                     struct selection *roles, struct error *err)
{
    for (size_t i = plan->role_count; i < get_target_count(plan, TARGET_ROLES); i++) {
        if (text_equal(plan->roles[i].id, term->text))
            selection_add(roles, i);
    }
    if (match_names(plan, term, TARGET_ROLES, roles, err) < 0)
        return -1;
    autoselection struct selection nodes = selection_create(plan->node_count);
    if (roles->set.count == 0 && match_nodes(plan, term, &nodes, err) < 0)
        return -1;
    for (size_t i = 0; i < nodes.set.count; i++)
        selection_add_all(roles, plan_get_node_roles(plan, nodes.set.items[i]));
    return 0;
}

[[nodiscard]] static int apply_term(const struct plan *plan, const struct term *term,
                                    enum selector_target target, struct selection *result,
                                    struct error *err)
{
    autoselection struct selection matched = selection_create(get_target_count(plan, target));
    if ((target == TARGET_NODES ? match_nodes : match_roles)(plan, term, &matched, err) < 0)
        return -1;
    if (term->sign == TERM_UNION)
        selection_add_all(result, &matched.set);
    else
        selection_filter(result, &matched, term->sign == TERM_INTERSECTION);
    return 0;
}

/* As in Ansible: unions, then intersections, then exclusions, whatever their written order. With
 * no union, the others apply to everything. */
[[nodiscard]] static int select_target(const struct plan *plan, const char *selector,
                                       enum selector_target target, struct index_set *selected,
                                       struct error *err)
{
    autopattern struct host_pattern pattern = {0};
    autoselection struct selection result = selection_create(get_target_count(plan, target));
    *selected = (struct index_set){0};
    if (pattern_parse(selector, plan->index, &pattern, err) < 0)
        return -1;
    bool starts_full = pattern.count > 0;
    for (size_t i = 0; i < pattern.count; i++)
        starts_full &= pattern.terms[i].sign != TERM_UNION;
    size_t total_count = target == TARGET_NODES ? plan->node_count : plan->role_count;
    for (size_t i = 0; starts_full && i < total_count; i++)
        selection_add(&result, i);
    for (enum term_sign sign = TERM_UNION; sign <= TERM_EXCLUSION; sign++) {
        for (size_t i = 0; i < pattern.count; i++) {
            const struct term *term = &pattern.terms[i];
            if (term->sign == sign && apply_term(plan, term, target, &result, err) < 0)
                return -1;
        }
    }
    *selected = (struct index_set){STEAL(result.set.items), result.set.count};
    return 0;
}

int plan_select_nodes(const struct plan *plan, const char *selector, struct index_set *nodes,
                      struct error *err)
{
    return select_target(plan, selector, TARGET_NODES, nodes, err);
}

int plan_select_roles(const struct plan *plan, const char *selector, struct index_set *roles,
                      struct error *err)
{
    int result = select_target(plan, selector, TARGET_ROLES, roles, err);
    index_set_sort(roles);
    return result;
}

static bool matches_any_name(const struct plan *plan, const struct term *term)
{
    autoerror struct error ignored = {0};
    autoselection struct selection nodes = selection_create(plan->node_count);
    return match_names(plan, term, TARGET_NODES, &nodes, &ignored) == 0 && nodes.set.count > 0;
}

static bool text_selects(const struct plan *plan, char *text)
{
    return matches_any_name(plan, &(struct term){.text = text, .base = text});
}

/* Returns the set of words in ids and group names. */
static struct value *collect_words(const struct plan *plan)
{
    struct value *words = value_map();
    for (size_t i = 0; i < plan->index->name_count; i++) {
        autovalue struct value *parts = text_split(plan->index->names[i].text, '.');
        LIST_EACH (part, parts) {
            if (!isdigit((unsigned char)*value_get_text(part)))
                map_put(words, value_ref(part), value_null());
        }
    }
    return words;
}

/* Returns a similar term that matches, with corrected spelling or with `.*` appended, or NULL. */
static char *correct_term(const struct plan *plan, const struct term *term)
{
    autovalue struct value *words = collect_words(plan);
    autofree const char **known = xcalloc(value_get_count(words) + 1, sizeof *known);
    for (size_t i = 0; i < value_get_count(words); i++)
        known[i] = value_get_text(words->map.pairs[i].key);
    autovalue struct value *parts = text_split(term->base, '.');
    autovalue struct value *corrected_words = value_list();
    LIST_EACH (part, parts) {
        const char *word = value_get_text(part);
        const char *closest = strpbrk(word, "*?[") ? nullptr : text_find_closest(word, known);
        list_add(corrected_words, value_string(closest ? closest : word));
    }
    autofree char *text = text_join(corrected_words, ".");
    if (!text_equal(text, term->base) && text_selects(plan, text))
        return STEAL(text);
    autofree char *widened = xasprintf("%s.*", text);
    return text_selects(plan, widened) ? STEAL(widened) : nullptr;
}

static size_t count_shared_words(const char *id, const char *text)
{
    size_t words = 0;
    for (; *id && *id == *text; id++, text++)
        words += *id == '.';
    return words;
}

/* Returns the ids that share the most leading words with `text`. */
static char *find_nearest_ids(const struct plan *plan, const char *text)
{
    enum { MAX_TEXT_LENGTH = 160 };
    size_t best = 0;
    for (size_t i = 0; i < plan->role_count; i++)
        best = MAX(best, count_shared_words(plan->roles[i].id, text));
    struct buffer ids = {0};
    for (size_t first = 0, count = 0; first < plan->role_count; first += count) {
        autofree char *folded = plan_fold_ids(plan, first, &count);
        if (count_shared_words(folded, text) < best)
            continue;
        bool is_enough = ids.length > MAX_TEXT_LENGTH;
        buffer_printf(&ids, "%s%s", ids.length ? ", " : "", is_enough ? "..." : folded);
        if (is_enough)
            break;
    }
    return buffer_steal(&ids);
}

static char *create_hint(const struct plan *plan, const struct term *term)
{
    if (term->has_subscript && text_selects(plan, term->base))
        return xasprintf("'%s' has no node at that position; subscripts count from 0", term->base);
    autofree char *corrected = term->regex ? nullptr : correct_term(plan, term);
    if (corrected)
        return xasprintf("did you mean '%s'?", corrected);
    autofree char *ids = find_nearest_ids(plan, term->text);
    for (const char *cursor = term->text; *cursor; cursor++) {
        uint32_t c = 0;
        if (utf8_decode(cursor, strlen(cursor), &c) > 1)
            return xasprintf("it contains U+%04X, which is not ASCII; the nearest ids are %s", c,
                             ids);
    }
    return xasprintf("the nearest ids are %s", ids);
}

int plan_report_no_match(const struct plan *plan, const char *selector,
                         struct source_location location, struct error *err)
{
    autopattern struct host_pattern pattern = {0};
    if (pattern_parse(selector, plan->index, &pattern, err) < 0)
        return error_locate(err, location);
    error_at(err, location, "the selector '%.200s' matches no node", selector);
    error_hint(err, pattern.count ? "its '&' and '!' terms exclude every node"
                                  : "give an id, a group, or a pattern such as 'cloud.*'");
    for (size_t i = 0; i < pattern.count; i++) {
        const struct term *term = &pattern.terms[i];
        if (term->sign != TERM_EXCLUSION && !matches_any_name(plan, term)) {
            autofree char *hint = create_hint(plan, term);
            error_hint(err, "%s", hint);
            break;
        }
    }
    return error_status(err, STATUS_USAGE);
}

bool plan_check_selector(const struct plan *plan, const char *selector,
                         struct source_location location, struct diagnostics *diagnostics)
{
    autoerror struct error ignored = {0};
    autopattern struct host_pattern pattern = {0};
    autoset struct index_set nodes = {0};
    if (plan_select_nodes(plan, selector, &nodes, &ignored) < 0 || nodes.count == 0 ||
        pattern_parse(selector, plan->index, &pattern, &ignored) < 0)
        return false;
    bool must_wait = false;
    for (size_t i = 0; i < pattern.count; i++) {
        const struct term *term = &pattern.terms[i];
        if (matches_any_name(plan, term))
            continue;
        if (is_pending_host_name(plan, term)) {
            must_wait = true;
            diagnose(diagnostics, SEVERITY_NOTE, location,
                     "'%s' is taken for a host name, and is checked once the nodes are known",
                     term->text);
        } else {
            autofree char *hint = create_hint(plan, term);
            diagnose(diagnostics, SEVERITY_WARNING, location,
                     "'%s' in this selector matches no node", term->text);
            diagnose_hint(diagnostics, "%s", hint);
        }
    }
    return must_wait;
}

/* As in E2Clab, the first role that the selector matches overrides the node's last role. */
static struct value *create_self_record(const struct plan *plan, size_t node,
                                        const struct index_set *matched)
{
    const struct index_set *roles = plan_get_node_roles(plan, node);
    if (roles->count == 0)
        return create_address_record(plan->nodes[node], 0);
    size_t last = roles->items[roles->count - 1];
    size_t first = roles->items[0];
    for (size_t i = roles->count; i > 0; i--)
        first = index_set_has(matched, roles->items[i - 1]) ? roles->items[i - 1] : first;
    if (first == last)
        return value_ref(plan->roles[last].self);
    struct value *self = value_copy(plan->roles[last].self);
    map_update(self, plan->roles[first].self);
    return self;
}

struct value *plan_create_self_records(const struct plan *plan, const char *selector,
                                       const struct index_set *nodes)
{
    autoerror struct error ignored = {0};
    autoset struct index_set matched = {0};
    (void)plan_select_roles(plan, selector, &matched, &ignored);
    struct value *records = value_list();
    for (size_t i = 0; i < nodes->count; i++)
        list_add(records, create_self_record(plan, nodes->items[i], &matched));
    return records;
}

#include "e2c/base/diagnostics.h"

#include "e2c/base/collections.h"
#include "e2c/base/event.h"
#include "e2c/base/similar_text.h"
#include "e2c/base/text.h"

#include <string.h>

constexpr size_t MAX_LISTED_LINES = 10;

void diagnose(struct diagnostics *list, enum severity severity, struct source_location location,
              const char *format, ...)
{
    va_list args;
    va_start(args, format);
    *APPEND(list->items, list->count) = (struct diagnostic){
        .severity = severity, .location = location, .message = xvasprintf(format, args)};
    va_end(args);
}

void diagnose_set_kind(struct diagnostics *list, enum error_kind kind)
{
    list->items[list->count - 1].kind = kind;
}

void diagnose_hint(struct diagnostics *list, const char *format, ...)
{
    struct diagnostic *last = &list->items[list->count - 1];
    va_list args;
    va_start(args, format);
    char *hint = xvasprintf(format, args);
    va_end(args);
    free(last->hint);
    last->hint = hint;
}

bool diagnose_misspelling(struct diagnostics *list, const char *word, const char *const *known)
{
    const char *closest = text_find_closest(word, known);
    if (closest)
        diagnose_hint(list, "did you mean '%s'?", closest);
    return closest != nullptr;
}

void diagnostics_add_error(struct diagnostics *list, enum severity severity,
                           const struct error *err)
{
    diagnose(list, severity, err->location, "%s", err->message);
    diagnose_set_kind(list, err->kind);
    if (err->hint)
        diagnose_hint(list, "%s", err->hint);
}

void diagnose_error(struct diagnostics *list, struct error *err)
{
    diagnostics_add_error(list, SEVERITY_ERROR, err);
    error_clear(err);
}

int diagnostic_to_error(const struct diagnostic *diagnostic, struct error *err)
{
    error_at(err, diagnostic->location, "%s", diagnostic->message);
    err->hint = xstrdup(diagnostic->hint);
    return error_set_kind(err, diagnostic->kind);
}

void diagnostic_emit(const struct diagnostic *diagnostic)
{
    static const char *const levels[] = {[SEVERITY_NOTE] = "note",
                                         [SEVERITY_WARNING] = "warning",
                                         [SEVERITY_RISK] = "warning",
                                         [SEVERITY_ERROR] = "error"};
    autofree char *position = source_location_format(diagnostic->location);
    event_emit("message",
               MAP({"level", value_string(levels[diagnostic->severity])},
                   {"text", value_string(diagnostic->message)}, {"place", value_string(position)},
                   {"hint", value_string(diagnostic->hint)},
                   {"error_kind", value_string(error_kind_get_name(diagnostic->kind))}));
}

size_t diagnostics_count(const struct diagnostics *list, enum severity severity)
{
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++)
        count += list->items[i].severity == severity;
    return count;
}

static int compare_diagnostics(const void *left, const void *right)
{
    const struct diagnostic *a = left;
    const struct diagnostic *b = right;
    int order =
        strcmp(a->location.file ? a->location.file : "", b->location.file ? b->location.file : "");
    if (order == 0)
        order = a->location.line - b->location.line;
    if (order == 0)
        order = a->location.column - b->location.column;
    return order ? order : strcmp(a->message, b->message);
}

/* Maps a key to the list of indexes of the similar diagnostics in one file, without duplicates. */
static struct value *group_similar(const struct diagnostic *sorted, size_t count)
{
    struct value *groups = value_map();
    for (size_t i = 0; i < count; i++) {
        const struct diagnostic *each = &sorted[i];
        if (i > 0 && compare_diagnostics(each, each - 1) == 0)
            continue;
        autofree char *text_key = similar_text_make_key(each->message);
        autofree char *key =
            xasprintf("%d %s %s", each->severity, each->location.file ?: "", text_key);
        list_add(map_ensure_list(groups, key), value_int((int64_t)i));
    }
    return groups;
}

/* Returns the group's first message, followed by the line numbers of the other diagnostics. */
static struct value *fold_group(const struct diagnostic *sorted, const struct value *indexes)
{
    const struct diagnostic *first = &sorted[list_get(indexes, 0)->integer];
    struct buffer text = {0};
    buffer_printf(&text, "%s\n%zu more like this", first->message, value_get_count(indexes) - 1);
    int previous_line = first->location.line;
    size_t listed_count = 0;
    LIST_EACH (index, indexes) {
        int line = sorted[index->integer].location.line;
        if (line == previous_line)
            continue;
        previous_line = line;
        if (listed_count++ == MAX_LISTED_LINES) {
            buffer_add_text(&text, ", ...");
            break;
        }
        buffer_printf(&text, "%s%d", listed_count == 1 ? ", on lines " : ", ", line);
    }
    return value_from_buffer(&text);
}

void diagnostics_emit(const struct diagnostics *list)
{
    if (list->count == 0)
        return;
    autofree struct diagnostic *sorted = xcalloc(list->count, sizeof *sorted);
    memcpy(sorted, list->items, list->count * sizeof *sorted);
    qsort(sorted, list->count, sizeof *sorted, compare_diagnostics);
    autovalue struct value *groups = group_similar(sorted, list->count);
    autofree struct value **texts = xcalloc(list->count, sizeof *texts);
    MAP_EACH (group, groups) {
        if (value_get_count(group->value) > FOLD_THRESHOLD) {
            texts[list_get(group->value, 0)->integer] = fold_group(sorted, group->value);
            continue;
        }
        LIST_EACH (index, group->value)
            texts[index->integer] = value_string(sorted[index->integer].message);
    }
    for (size_t i = 0; i < list->count; i++) {
        autovalue struct value *text = texts[i];
        if (!text)
            continue;
        sorted[i].message = (char *)value_get_text(text); /* `sorted` owns no strings */
        diagnostic_emit(&sorted[i]);
    }
}

void diagnostics_clear(struct diagnostics *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].message);
        free(list->items[i].hint);
    }
    free(list->items);
    *list = (struct diagnostics){0};
}

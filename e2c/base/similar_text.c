#include "e2c/base/similar_text.h"

#include "e2c/base/collections.h"

#include <inttypes.h>
#include <string.h>

char *similar_text_make_key(const char *text)
{
    const char *space = strchr(text, ' ');
    if (space && space > text && space[-1] == ':')
        text = space + 1;
    struct buffer key = {0};
    while (*text) {
        size_t number_length = strspn(text, "0123456789.");
        buffer_add_char(&key, number_length > 0 ? '#' : *text);
        text += number_length ?: 1;
    }
    return buffer_steal(&key);
}

bool similar_messages_admit(struct value *groups, const struct value *event)
{
    const char *text = map_get_text(event, "text") ?: "";
    autofree char *text_key = similar_text_make_key(text);
    autofree char *key = xasprintf("%s %s", map_get_text(event, "level") ?: "", text_key);
    autofree char *located_text = xasprintf("%s %s", map_get_text(event, "place") ?: "", text);
    struct value *group = map_ensure_map(groups, key);
    struct value *admitted = map_ensure_list(group, "admitted");
    if (value_get_count(admitted) < FOLD_THRESHOLD && !list_has_text(admitted, located_text)) {
        list_add(admitted, value_string(located_text));
        return true;
    }
    map_set(group, "folded_count", value_int(map_get_int(group, "folded_count", 0) + 1));
    map_set(group, "last", value_ref(event));
    return false;
}

struct value *similar_messages_summarize(struct value *groups)
{
    struct value *summaries = value_list();
    MAP_EACH (group, groups) {
        int64_t folded_count = map_get_int(group->value, "folded_count", 0);
        const struct value *last = map_get(group->value, "last");
        if (folded_count == 0)
            continue;
        list_add(summaries,
                 MAP({"level", value_ref(map_get(last, "level"))},
                     {"place", value_ref(map_get(last, "place"))},
                     {"text", value_printf("%" PRId64 " more like this: %s", folded_count,
                                           map_get_text(last, "text") ?: "")}));
        map_remove(group->value, "folded_count");
    }
    return summaries;
}

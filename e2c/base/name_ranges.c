/* Lists of node names, abbreviated as "node[0-3,7]". */
#include "e2c/base/text.h"

#include <ctype.h>
#include <string.h>

enum { MAX_DIGITS = 9 };

/* Finds the number that distinguishes similar names: the last octet of an IPv4 address, otherwise
 * the last number in the first label, as in "nova-12.lyon.grid5000.fr". The span is empty if there
 * is none. */
static void find_number(const char *name, size_t *start, size_t *end)
{
    bool is_address = name[strspn(name, "0123456789.")] == '\0';
    *end = is_address ? strlen(name) : strcspn(name, ".");
    while (*end > 0 && !isdigit((unsigned char)name[*end - 1]))
        --*end;
    *start = *end;
    while (*start > 0 && isdigit((unsigned char)name[*start - 1]))
        --*start;
    if (*end - *start > MAX_DIGITS)
        *start = *end = 0;
}

static long get_number(const struct value *numbers, size_t index)
{
    return strtol(value_get_text(list_get(numbers, index)), nullptr, 10);
}

static int compare_numbers(const void *left, const void *right)
{
    long a = strtol(value_get_text(*(struct value *const *)left), nullptr, 10);
    long b = strtol(value_get_text(*(struct value *const *)right), nullptr, 10);
    return (a > b) - (a < b);
}

static void add_ranges(struct buffer *out, struct value *numbers)
{
    size_t count = value_get_count(numbers);
    qsort(numbers->list.items, count, sizeof(struct value *), compare_numbers);
    buffer_add_text(out, count > 1 ? "[" : "");
    for (size_t first = 0, last = 0; first < count; first = ++last) {
        while (last + 1 < count && get_number(numbers, last + 1) == get_number(numbers, last) + 1)
            last++;
        buffer_printf(out, "%s%s", first > 0 ? "," : "", value_get_text(list_get(numbers, first)));
        if (last > first)
            buffer_printf(out, "-%s", value_get_text(list_get(numbers, last)));
    }
    buffer_add_text(out, count > 1 ? "]" : "");
}

char *text_fold_names(const struct value *names)
{
    /* Maps [prefix, suffix] to the numbers between them. */
    autovalue struct value *groups = value_map();
    LIST_EACH (item, names) {
        autofree char *name = value_to_text(item);
        size_t start = 0;
        size_t end = 0;
        find_number(name, &start, &end);
        autovalue struct value *key = LIST(value_bytes(name, start), value_string(name + end));
        if (!map_find(groups, key))
            map_put(groups, value_ref(key), value_list());
        struct value *numbers = map_find(groups, key)->value;
        if (end > start || value_get_count(numbers) == 0)
            list_add(numbers, value_bytes(name + start, end - start));
    }
    struct buffer folded = {0};
    MAP_EACH (group, groups) {
        buffer_add_text(&folded, folded.length > 0 ? "," : "");
        value_print(&folded, list_get(group->key, 0));
        add_ranges(&folded, group->value);
        value_print(&folded, list_get(group->key, 1));
    }
    return buffer_steal(&folded);
}

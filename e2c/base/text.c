#include "e2c/base/text.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>

bool text_equal(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text);
    return length >= strlen(suffix) && strcmp(text + length - strlen(suffix), suffix) == 0;
}

bool text_is_one_of(const char *text, const char *const *choices)
{
    while (*choices && !text_equal(text, *choices))
        choices++;
    return *choices != nullptr;
}

char *text_to_lower(const char *text)
{
    char *lower = xstrndup(text, strlen(text));
    for (char *c = lower; *c; c++) {
        if (*c >= 'A' && *c <= 'Z')
            *c += 'a' - 'A';
    }
    return lower;
}

char *text_trim(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        length--;
    return xstrndup(text, length);
}

struct value *text_split(const char *text, char separator)
{
    struct value *parts = value_list();
    for (;;) {
        const char *end = strchrnul(text, separator);
        list_add(parts, value_bytes(text, (size_t)(end - text)));
        if (!*end)
            return parts;
        text = end + 1;
    }
}

char *text_join(const struct value *list, const char *separator)
{
    struct buffer joined = {0};
    for (size_t i = 0; i < value_get_count(list); i++) {
        buffer_add_text(&joined, i > 0 ? separator : "");
        value_print(&joined, list_get(list, i));
    }
    return buffer_steal(&joined);
}

const char *text_intern(const char *text)
{
    static struct value *interned;
    if (!interned)
        interned = value_map();
    if (!map_get(interned, text))
        map_set(interned, text, value_null());
    return map_find_text(interned, text)->key->string.text;
}

enum { MAX_COMPARED_LENGTH = 80 };

/* Counts insertions, deletions, substitutions and adjacent transpositions, ignoring case. */
static size_t compute_edit_distance(const char *a, size_t rows, const char *b, size_t columns)
{
    unsigned char cost[MAX_COMPARED_LENGTH + 1][MAX_COMPARED_LENGTH + 1] = {0};
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            int best = (int)(i + j);
            if (i > 0 && j > 0) {
                best = cost[i - 1][j - 1] + (strncasecmp(&a[i - 1], &b[j - 1], 1) != 0);
                best = MIN(best, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (unsigned char)best;
        }
    }
    return cost[rows][columns];
}

const char *text_find_closest(const char *word, const char *const *known)
{
    size_t length = strlen(word);
    size_t distance_limit = length < 5 ? 2 : length < 12 ? 3 : 4;
    const char *closest = nullptr;
    for (; *known && length <= MAX_COMPARED_LENGTH; known++) {
        size_t other = strlen(*known);
        if (other > MAX_COMPARED_LENGTH ||
            MAX(length, other) - MIN(length, other) >= distance_limit)
            continue;
        size_t distance = compute_edit_distance(word, length, *known, other);
        if (distance < distance_limit && distance < length) {
            distance_limit = distance;
            closest = *known;
        }
    }
    return closest;
}

size_t utf8_decode(const char *text, size_t length, uint32_t *code_point)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (length == 0)
        return 0;
    uint32_t c = (unsigned char)text[0];
    size_t size = c < 0x80 ? 1 : c < 0xc0 ? 0 : c < 0xe0 ? 2 : c < 0xf0 ? 3 : c < 0xf8 ? 4 : 0;
    if (size == 0 || size > length)
        return 0;
    if (size > 1)
        c &= 0x7fU >> size;
    for (size_t i = 1; i < size; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        c = c << 6 | (text[i] & 0x3f);
    }
    if (c < smallest[size] || c > 0x10ffff || (c >= 0xd800 && c < 0xe000))
        return 0;
    *code_point = c;
    return size;
}

void utf8_encode(struct buffer *out, uint32_t code_point)
{
    static const unsigned char lead[] = {0, 0xc0, 0xe0, 0xf0};
    int following = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
    buffer_add_char(out, (char)(lead[following] | code_point >> (6 * following)));
    while (following-- > 0)
        buffer_add_char(out, (char)(0x80 | (code_point >> (6 * following) & 0x3f)));
}

void text_add_printable(struct buffer *out, const char *text, size_t length)
{
    for (size_t offset = 0; offset < length;) {
        uint32_t c = 0;
        size_t size = utf8_decode(text + offset, length - offset, &c);
        bool is_control = (c < 0x20 && c != '\n' && c != '\t') || (c >= 0x7f && c < 0xa0);
        if (size == 0 || is_control) {
            buffer_printf(out, "\\x%02x", (unsigned char)text[offset++]);
        } else {
            buffer_add(out, text + offset, size);
            offset += size;
        }
    }
}

char *text_random_hex(size_t digits)
{
    char *text = xcalloc(digits + 1, 1);
    for (size_t filled = 0; filled < digits;) {
        ssize_t count = getrandom(text + filled, digits - filled, 0);
        filled += count > 0 ? (size_t)count : 0;
    }
    for (size_t i = 0; i < digits; i++)
        text[i] = "0123456789abcdef"[text[i] & 0xf];
    return text;
}

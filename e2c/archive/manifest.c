/* The manifest, in the format of GNU sha256sum. If a name contains a backslash or a line break,
 * these are escaped and the line starts with a backslash. */
#include "bundle.h"

#include "e2c/base/text.h"

#include <string.h>

enum { SUM_DIGITS = 64 };

static const char special_characters[] = "\\\n\r";
static const char escaped[] = "\\nr";

void manifest_add_line(struct buffer *manifest, const char *sha256, const char *name)
{
    buffer_printf(manifest, "%s%s  ", strpbrk(name, special_characters) ? "\\" : "", sha256);
    for (const char *cursor = name; *cursor; cursor++) {
        const char *special_match = strchr(special_characters, *cursor);
        if (special_match)
            buffer_add_char(manifest, '\\');
        buffer_add_char(manifest,
                        *(special_match ? &escaped[special_match - special_characters] : cursor));
    }
    buffer_add_char(manifest, '\n');
}

[[nodiscard]] static bool parse_line(const char *line, struct value *sums)
{
    bool has_escapes = *line == '\\';
    line += has_escapes;
    if (strspn(line, "0123456789abcdef") != SUM_DIGITS || line[SUM_DIGITS] != ' ' ||
        (line[SUM_DIGITS + 1] != ' ' && line[SUM_DIGITS + 1] != '*'))
        return false;
    const char *cursor = line + SUM_DIGITS + 2;
    autobuffer struct buffer name = {0};
    for (cursor += text_starts_with(cursor, "./") ? 2 : 0; *cursor; cursor++) {
        const char *special_match =
            has_escapes && *cursor == '\\' && cursor[1] ? strchr(escaped, cursor[1]) : nullptr;
        buffer_add_char(&name,
                        *(special_match ? &special_characters[special_match - escaped] : cursor));
        cursor += special_match != nullptr;
    }
    if (name.length == 0 || map_get(sums, name.data))
        return false;
    map_set(sums, name.data, value_bytes(line, SUM_DIGITS));
    return true;
}

struct value *manifest_parse(const struct value *text, struct error *err)
{
    autovalue struct value *sums = value_map();
    size_t number = 1;
    for (const char *cursor = value_get_text(text); *cursor; number++) {
        autofree char *line = xstrndup(cursor, strcspn(cursor, "\n"));
        if (!parse_line(line, sums)) {
            error_set(err, "line %zu is malformed, or names a file twice", number);
            return nullptr;
        }
        cursor += strlen(line) + (cursor[strlen(line)] == '\n');
    }
    return STEAL(sums);
}

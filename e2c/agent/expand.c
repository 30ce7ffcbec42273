#include "expand.h"

#include "accounts.h"
#include "e2c/base/files.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

/* `cursor` points to a dollar sign. Returns the number of bytes consumed. */
static size_t add_variable(struct buffer *out, const char *cursor)
{
    bool is_braced = cursor[1] == '{' && strchr(cursor, '}');
    const char *start = cursor + 1 + is_braced;
    size_t length = is_braced ? strcspn(start, "}") : 0;
    while (!is_braced && (isalnum((unsigned char)start[length]) || start[length] == '_'))
        length++;
    autofree char *name = xstrndup(start, length);
    const char *value = length > 0 ? getenv(name) : nullptr;
    buffer_add_text(out, value ?: "$");
    return value ? 1 + length + (is_braced ? 2 : 0) : 1;
}

char *expand_path(const char *text)
{
    autobuffer struct buffer out = {0};
    while (*text) {
        if (*text == '$')
            text += add_variable(&out, text);
        else
            buffer_add_char(&out, *text++);
    }
    const char *path = buffer_get_text(&out);
    size_t name_end = strcspn(path, "/");
    if (path[0] != '~' || name_end == 1)
        return path_expand_home(path);

    autofree char *name = xstrndup(path + 1, name_end - 1);
    autoaccount struct account account = {0};
    autoerror struct error ignored = {0};
    if (isdigit((unsigned char)name[0]) || account_find(name, &account, &ignored) < 0)
        return buffer_steal(&out);
    return xasprintf("%s%s", account.home, path + name_end);
}

static bool matches_under(const char *directory, const char *pattern)
{
    if (!strpbrk(pattern, "*?[")) {
        autofree char *path = xasprintf("%s%s", directory, pattern);
        struct stat status;
        return lstat(path, &status) == 0;
    }
    size_t length = strcspn(pattern, "/");
    autofree char *part = xstrndup(pattern, length);
    autoerror struct error ignored = {0};
    autovalue struct value *names = strpbrk(part, "*?[")
                                        ? directory_list(*directory ? directory : ".", &ignored)
                                        : LIST(value_string(part));
    LIST_EACH (name, names) {
        if (fnmatch(part, value_get_text(name), FNM_PERIOD | FNM_NOESCAPE) != 0)
            continue;
        autofree char *path =
            xasprintf("%s%s%s", directory, value_get_text(name), pattern[length] ? "/" : "");
        if (matches_under(path, pattern + length + (pattern[length] != '\0')))
            return true;
    }
    return false;
}

bool pattern_matches_a_file(const char *pattern)
{
    return matches_under("", pattern);
}

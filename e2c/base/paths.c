#include "e2c/base/paths.h"

#include "e2c/base/text.h"

#include <string.h>

const char *path_strip_prefix(const char *path, const char *directory)
{
    if (!text_starts_with(path, directory))
        return nullptr;
    const char *remainder = path + strlen(directory);
    if (!*remainder || !*directory || text_ends_with(directory, "/"))
        return remainder;
    return *remainder == '/' ? remainder + 1 : nullptr;
}

bool path_is_within(const char *path, const char *directory)
{
    return path_strip_prefix(path, directory) != nullptr;
}

bool path_is_within_any(const char *path, const struct value *directories)
{
    LIST_EACH (directory, directories) {
        if (path_is_within(path, value_get_text(directory)))
            return true;
    }
    return false;
}

bool path_is_safe_relative(const char *name)
{
    for (const char *part = name;; part++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length)
            return false;
        part += length;
        if (!*part)
            return true;
    }
}

bool link_target_is_confined(const char *target, size_t depth)
{
    autovalue struct value *parts = text_split(target, '/');
    LIST_EACH (part, parts) {
        if (text_equal(value_get_text(part), "..") && depth-- == 0)
            return false;
        if (!text_is_one_of(value_get_text(part), (const char *const[]){"..", ".", "", nullptr}))
            depth = 0;
    }
    return *target && *target != '/';
}

bool link_is_confined(const char *name, const char *target)
{
    size_t depth = 0;
    for (const char *cursor = name; *cursor; cursor++)
        depth += *cursor == '/';
    return link_target_is_confined(target, depth);
}

struct value *path_split_components(const char *path)
{
    autovalue struct value *parts = text_split(path, '/');
    struct value *names = value_list();
    LIST_EACH (part, parts) {
        const char *name = value_get_text(part);
        size_t count = value_get_count(names);
        bool goes_up = text_equal(name, "..");
        if (goes_up && count > 0 && !text_equal(value_get_text(list_get(names, count - 1)), ".."))
            list_remove(names, count - 1);
        else if (*name && !text_equal(name, ".") && !(goes_up && *path == '/'))
            list_add(names, value_ref(part));
    }
    return names;
}

char *path_normalize(const char *path)
{
    autovalue struct value *names = path_split_components(path);
    autofree char *joined = text_join(names, "/");
    return xasprintf("%s%s", path[0] == '/' ? "/" : joined[0] ? "" : ".", joined);
}

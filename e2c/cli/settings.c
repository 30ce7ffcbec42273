/* .e2c_env files: lines of NAME=value, as a shell or python-dotenv would read them. */
#include "arguments.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <string.h>

enum { MAX_FILE_BYTES = 1 << 20 };

/* Returns `text` without its quotes or comment, or NULL if a quote is not closed. */
static char *read_value(const char *text)
{
    text += strspn(text, " \t");
    if (*text == '"' || *text == '\'') {
        const char *end = strchr(text + 1, *text);
        return end ? xstrndup(text + 1, (size_t)(end - text - 1)) : nullptr;
    }
    const char *comment = strstr(text, " #");
    autofree char *unquoted = xstrndup(text, comment ? (size_t)(comment - text) : strlen(text));
    autofree char *trimmed = text_trim(unquoted);
    return path_expand_home(trimmed);
}

[[nodiscard]] static int load_line(const char *text, struct source_location location,
                                   struct error *err)
{
    autofree char *line = text_trim(text);
    if (*line == '\0' || *line == '#')
        return 0;
    const char *start = text_starts_with(line, "export ") ? line + strlen("export ") : line;
    const char *equals = strchr(start, '=');
    autofree char *value = equals ? read_value(equals + 1) : nullptr;
    if (!value) {
        error_at(err, location, "%s", equals ? "a quote is not closed" : "expected NAME=value");
        return error_status(err, STATUS_USAGE);
    }
    autofree char *padded = xstrndup(start, (size_t)(equals - start));
    autofree char *name = text_trim(padded);
    if (text_starts_with(name, "E2C_")) {
        setenv(name, value, false);
    } else {
        autofree char *warning = xasprintf("%s is ignored: only E2C_* variables are read", name);
        event_message("warning", location, warning, nullptr);
    }
    return 0;
}

[[nodiscard]] static int load_file(const char *path, struct error *err)
{
    autobuffer struct buffer content = {0};
    if (!path_exists(path))
        return 0;
    if (file_read(path, MAX_FILE_BYTES, &content, err) < 0)
        return error_status(err, STATUS_USAGE);
    if (text_starts_with(buffer_get_text(&content), "\xef\xbb\xbf"))
        buffer_drop_front(&content, 3);
    autovalue struct value *lines = text_split(buffer_get_text(&content), '\n');
    struct source_location location = {.file = text_intern(path), .column = 1};
    LIST_EACH (line, lines) {
        location.line++;
        if (load_line(value_get_text(line), location, err) < 0)
            return -1;
    }
    return 0;
}

int settings_load(struct error *err)
{
    autofree char *home_path = path_expand_home("~/.e2c_env");
    return load_file(".e2c_env", err) < 0 ? -1 : load_file(home_path, err);
}

/* The lookups that find and read files on the controller. */
#include "table.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/workflow/lookup_log.h"

#include <ctype.h>
#include <errno.h>
#include <glob.h>
#include <string.h>

/* Returns the candidate paths for `name`, in search order. */
static struct value *list_candidate_paths(const struct lookup_call *call, const char *subdirectory,
                                          const char *name)
{
    autofree char *expanded = access_policy_expand_home(name);
    if (*expanded == '/' || value_get_count(call->directories) == 0)
        return LIST(value_string(expanded));
    struct value *paths = value_list();
    LIST_EACH (directory, call->directories) {
        list_add(paths, value_printf("%s/%s/%s", value_get_text(directory), subdirectory, name));
        list_add(paths, value_printf("%s/%s", value_get_text(directory), name));
    }
    return paths;
}

char *lookup_find_file(const struct lookup_call *call, const char *subdirectory, const char *name,
                       struct error *err)
{
    autovalue struct value *paths = list_candidate_paths(call, subdirectory, name);
    char *path = access_policy_find_file(*name ? paths : nullptr, call->location, err);
    lookup_log_add_path(path, PATH_PRIVATE);
    if (path || err->code != ENOENT)
        return path;
    autofree char *tried = text_join(paths, ", ");
    error_set(err, "there is no file '%s' on the controller", name);
    error_hint(err, "tried %s", tried);
    err->code = ENOENT;
    return nullptr;
}

/* Reads the file `name` into `text`, and returns its path. */
[[nodiscard]] static char *read_named(const struct lookup_call *call, const char *subdirectory,
                                      const char *name, struct buffer *text, struct error *err)
{
    autofree char *path = lookup_find_file(call, subdirectory, name, err);
    if (!path || file_read(path, MAX_LOOKUP_BYTES, text, err) < 0)
        return nullptr;
    /* A template's source is no secret; its own lookups may be. */
    if (text_equal(subdirectory, "files"))
        *call->has_read_private_file |= lookup_log_add_file(path, text);
    return STEAL(path);
}

[[nodiscard]] static int run_file_lookup(const struct lookup_call *call, const char *name,
                                         struct error *err)
{
    autobuffer struct buffer text = {0};
    autofree char *path = read_named(call, "files", name, &text, err);
    if (!path)
        return -1;
    size_t start = lookup_get_flag(call->options, "lstrip", false)
                       ? strspn(buffer_get_text(&text), " \t\r\n")
                       : 0;
    size_t end = text.length;
    bool strips = lookup_get_flag(call->options, "rstrip", true);
    while (strips && end > start && isspace((unsigned char)text.data[end - 1]))
        end--;
    list_add(call->results, value_bytes(buffer_get_text(&text) + start, end - start));
    return 0;
}

/* A scope with the lookup's template_vars in front of the caller's. */
[[nodiscard]] static int find_inner_variable(void *context, const char *name, struct value **out,
                                             struct error *err)
{
    const struct lookup_call *call = context;
    *out = value_ref(map_get(map_get(call->options, "template_vars"), name));
    return *out ? 1 : call->scope->variable(call->scope->context, name, out, err);
}

[[nodiscard]] static struct value *run_inner_lookup(void *context, const char *name,
                                                    const struct value *terms,
                                                    const struct value *options, struct error *err)
{
    const struct lookup_call *call = context;
    struct template_scope scope = {find_inner_variable, run_inner_lookup, context};
    return lookup_run(name, terms, options, &scope, call->directories, err);
}

[[nodiscard]] static int render_template(const struct lookup_call *call, const char *name,
                                         struct error *err)
{
    autobuffer struct buffer source = {0};
    autofree char *path = read_named(call, "templates", name, &source, err);
    if (!path)
        return -1;
    autofree char *parent = path_get_parent(path);
    autovalue struct value *directories =
        call->directories ? value_copy(call->directories) : value_list();
    list_add(directories, value_string(parent));
    struct lookup_call inner = *call;
    inner.directories = directories;
    struct template_scope scope = {find_inner_variable, run_inner_lookup, &inner};
    struct template_file_options options = {
        .variable_start = map_get_text(call->options, "variable_start_string"),
        .variable_end = map_get_text(call->options, "variable_end_string"),
        .comment_start = map_get_text(call->options, "comment_start_string"),
        .comment_end = map_get_text(call->options, "comment_end_string"),
    };
    autobuffer struct buffer out = {0};
    if (template_render_file(buffer_get_text(&source), source.length, path, options, &scope, &out,
                             err) < 0)
        return -1;
    autovalue struct value *text = value_from_buffer(&out);
    bool converts = lookup_get_flag(call->options, "convert_data", true);
    list_add(call->results, converts ? template_convert(text) : STEAL(text));
    return 0;
}

[[nodiscard]] static int read_template_source(const struct lookup_call *call, struct error *err)
{
    error_set(err, "a template's name must be a string");
    LIST_EACH (name, call->terms) {
        autobuffer struct buffer text = {0};
        autofree char *path = value_get_text(name)
                                  ? read_named(call, "templates", value_get_text(name), &text, err)
                                  : nullptr;
        if (path) {
            list_add(call->results, value_string(path));
            list_add(call->results, value_from_buffer(&text));
            error_clear(err);
            return 0;
        }
    }
    return -1;
}

int lookup_add_matching_files(struct value *list, const char *pattern, struct error *err)
{
    if (access_policy_check_read(pattern, (struct source_location){0}, err) < 0)
        return -1;
    [[gnu::cleanup(globfree)]] glob_t matches = {0};
    size_t count = glob(pattern, 0, nullptr, &matches) == 0 ? matches.gl_pathc : 0;
    for (size_t i = 0; i < count; i++) {
        const char *path = matches.gl_pathv[i];
        if (access_policy_contains_path(pattern) &&
            access_policy_check_read(path, (struct source_location){0}, err) < 0)
            return -1;
        if (path_exists(path) && !path_is_directory(path))
            list_add(list, value_string(path));
    }
    return 0;
}

[[nodiscard]] static int run_fileglob_lookup(const struct lookup_call *call, const char *pattern,
                                             struct error *err)
{
    /* The search directories' own names are not patterns. */
    autovalue struct value *directories = value_list();
    LIST_EACH (directory, call->directories) {
        struct buffer escaped = {0};
        for (const char *cursor = value_get_text(directory); *cursor; cursor++)
            buffer_printf(&escaped, "%s%c", strchr("*?[\\", *cursor) ? "\\" : "", *cursor);
        list_add(directories, value_from_buffer(&escaped));
    }
    autovalue struct value *patterns =
        list_candidate_paths(&(struct lookup_call){.directories = directories}, "files", pattern);
    size_t initial_count = value_get_count(call->results);
    for (size_t i = 0;
         i < value_get_count(patterns) && value_get_count(call->results) == initial_count; i++) {
        if (lookup_add_matching_files(call->results, value_get_text(list_get(patterns, i)), err) <
            0)
            return -1;
    }
    return 0;
}

/* Strings at any depth, split at any of `separators`. */
static void add_names(struct value *names, const struct value *value, const char *separators)
{
    LIST_EACH (item, value)
        add_names(names, item, separators);
    for (const char *cursor = value_get_text(value); cursor && *cursor;
         cursor += strspn(cursor, separators)) {
        size_t length = strcspn(cursor, separators);
        list_add(names, length ? value_bytes(cursor, length) : nullptr);
        cursor += length;
    }
}

#define FIRST_FOUND_OPTIONS "files paths skip"

/* A term is a name, a list of terms, or a map that may change `options` for those after it. */
[[nodiscard]] static int add_choices(struct value *choices, const struct value *term,
                                     struct value *options, struct error *err)
{
    LIST_EACH (item, term) {
        if (add_choices(choices, item, options, err) < 0)
            return -1;
    }
    if (term->type == VALUE_LIST)
        return 0;
    if (lookup_check_options(term, FIRST_FOUND_OPTIONS, err) < 0)
        return -1;
    map_update(options, term);
    autovalue struct value *files = value_list();
    autovalue struct value *paths = value_list();
    add_names(files, term->type == VALUE_MAP ? map_get(options, "files") : term, ",;");
    add_names(paths, map_get(options, "paths"), ",:;");
    LIST_EACH (path, paths) {
        LIST_EACH (name, files) {
            autofree char *joined = path_join(value_get_text(path), value_get_text(name));
            list_add(choices, value_string(joined));
        }
    }
    add_names(choices, value_get_count(paths) ? nullptr : files, "");
    return 0;
}

[[nodiscard]] static int run_first_found_lookup(const struct lookup_call *call, struct error *err)
{
    static const char *const subdirectories[] = {"files", "templates", "vars"};
    autovalue struct value *choices = value_list();
    autovalue struct value *options = value_map();
    autovalue struct value *terms =
        value_get_count(call->terms) ? value_ref(call->terms) : value_map();
    map_update(options, call->options);
    if (add_choices(choices, terms, options, err) < 0)
        return -1;
    LIST_EACH (choice, choices) {
        for (size_t i = 0; i < ARRAY_LEN(subdirectories); i++) {
            autoerror struct error missing = {0};
            autofree char *path =
                lookup_find_file(call, subdirectories[i], value_get_text(choice), &missing);
            list_add(call->results, value_string(path));
            if (path)
                return 0;
            if (missing.code == EPERM)
                return error_copy(err, &missing);
        }
    }
    if (lookup_get_flag(options, "skip", false))
        return 0;
    autofree char *tried = text_join(choices, ", ");
    error_set(err, "none of these is on the controller: %s", tried);
    return error_hint(err, "add skip: true if that is expected");
}

/* The options of a term such as "key file=a.csv", with the key under "_key", and the
 * file's lines. */
[[nodiscard]] static struct value *open_table(const struct lookup_call *call, const char *term,
                                              const char *option_names, struct value *lines,
                                              struct error *err)
{
    autovalue struct value *words = value_list();
    autovalue struct value *options = lookup_parse_inline_options(call, term, words, err);
    if (!options || lookup_check_options(options, option_names, err) < 0)
        return nullptr;
    autobuffer struct buffer text = {0};
    const char *name = map_get_text(options, "file");
    autofree char *path = read_named(call, "files", name ? name : "", &text, err);
    if (!name)
        error_set(err, "it needs file=...");
    lookup_add_lines(lines, &text);
    autofree char *key = text_join(words, " ");
    map_set(options, "_key", value_string(key));
    return path ? STEAL(options) : nullptr;
}

static struct value *split_csv_fields(const char *line, char delimiter)
{
    struct value *fields = value_list();
    struct buffer field = {0};
    bool quoted = false;
    for (const char *cursor = line; *cursor; cursor++) {
        if (*cursor == '"' && quoted && cursor[1] == '"')
            buffer_add_char(&field, *cursor++);
        else if (*cursor == '"' && (quoted || field.length == 0))
            quoted = !quoted;
        else if (*cursor == delimiter && !quoted)
            list_add(fields, value_from_buffer(&field));
        else
            buffer_add_char(&field, *cursor);
    }
    list_add(fields, value_from_buffer(&field));
    return fields;
}

#define CSV_OPTIONS "file col delimiter default"

[[nodiscard]] static int run_csvfile_lookup(const struct lookup_call *call, const char *term,
                                            struct error *err)
{
    autovalue struct value *lines = value_list();
    autovalue struct value *options = open_table(call, term, CSV_OPTIONS, lines, err);
    if (!options)
        return -1;
    const char *delimiter = map_get_text(options, "delimiter");
    const char *column_text = map_get_text(options, "col");
    int64_t column =
        column_text ? strtoll(column_text, nullptr, 10) : map_get_int(options, "col", 1);
    if (!delimiter || text_equal(delimiter, "TAB"))
        delimiter = "\t";
    LIST_EACH (line, lines) {
        autovalue struct value *fields = split_csv_fields(value_get_text(line), *delimiter);
        if (!value_equal(list_get(fields, 0), map_get(options, "_key")))
            continue;
        const struct value *field = list_get(fields, (size_t)column);
        list_add(call->results, value_ref(field));
        return field ? 0 : error_set(err, "the row has no column %d", (int)column);
    }
    list_add(call->results, value_ref(map_get(options, "default")));
    return 0;
}

#define INI_OPTIONS "file section type default"

[[nodiscard]] static int run_ini_lookup(const struct lookup_call *call, const char *term,
                                        struct error *err)
{
    autovalue struct value *lines = value_list();
    autovalue struct value *options = open_table(call, term, INI_OPTIONS, lines, err);
    if (!options)
        return -1;
    const char *section = map_get_text(options, "section");
    autofree char *heading = xasprintf("[%s]", section ? section : "global");
    bool is_in_section = text_equal(map_get_text(options, "type"), "properties");
    bool has_section = is_in_section;
    bool in_defaults = false;
    autovalue struct value *match = nullptr;
    LIST_EACH (line, lines) {
        autofree char *text = text_trim(value_get_text(line));
        size_t length = strcspn(text, "=:");
        autofree char *raw_key = xstrndup(text, length);
        autofree char *key = text_trim(raw_key);
        if (*text == '[') {
            has_section |= is_in_section = text_equal(text, heading);
            in_defaults = text_equal(text, "[DEFAULT]");
        } else if ((is_in_section || (in_defaults && !match)) && text[length] &&
                   strcasecmp(key, map_get_text(options, "_key")) == 0) {
            autofree char *value = text_trim(text + length + 1);
            value_unref(match);
            match = value_string(value);
        }
    }
    if (!has_section)
        return error_set(err, "the file has no section %s", heading);
    const struct value *result = match ? match : map_get(options, "default");
    list_add(call->results, result ? value_ref(result) : value_string(""));
    return 0;
}

const struct lookup file_lookups[] = {
    {"csvfile", run_csvfile_lookup, .options = CSV_OPTIONS},
    {"file", run_file_lookup, .options = "lstrip rstrip"},
    {"fileglob", run_fileglob_lookup},
    {"first_found", .run = run_first_found_lookup, FIRST_FOUND_OPTIONS},
    {"ini", run_ini_lookup, .options = INI_OPTIONS},
    {"template", render_template,
     .options = "template_vars convert_data variable_start_string variable_end_string "
                "comment_start_string comment_end_string"},
    {TEMPLATE_SOURCE_LOOKUP, .run = read_template_source},
    {0},
};

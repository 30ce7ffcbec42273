#include "e2c/workflow/lookup_log.h"

#include "e2c/base/digest.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"

#include <string.h>
#include <sys/stat.h>

enum { MAX_ENTRIES = 20000, MAX_LOGGED_BYTES = 256 << 20 };

static struct value *entries; /* keyed by a digest of the call and its values */
static struct value *paths;   /* map from path to its most restricted use */
static size_t logged_bytes;
static bool is_full;
static const char *input_directories[2];
static bool has_read_linked_file; /* in the lookup that lookup_log_add() is called for next */

static const char *get_short_name(const char *name)
{
    return strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
}

static bool is_command(const char *name)
{
    return text_is_one_of(get_short_name(name), (const char *const[]){"pipe", "lines", nullptr});
}

/* The other lookups' values follow from the scenario and the seed. A template's file and its own
 * lookups are logged separately. */
static bool reads_external_data(const char *name)
{
    static const char *const names[] = {"env",           "pipe", "lines",    "file",
                                        "csvfile",       "ini",  "fileglob", "first_found",
                                        "random_choice", nullptr};
    return text_is_one_of(get_short_name(name), names);
}

/* Returns the log entry (borrowed), or NULL once the log is full. */
static struct value *get_entry(const char *name, const struct value *terms,
                               const struct value *values)
{
    autovalue struct value *entry = MAP({"lookup", value_string(get_short_name(name))},
                                        {"terms", value_ref(terms)}, {"values", value_ref(values)});
    autobuffer struct buffer text = {0};
    value_print_repr(&text, entry);
    autofree char *key = compute_sha256(text.data, text.length);
    entries = entries ?: value_map();
    if (map_get(entries, key) || is_full)
        return map_get(entries, key);
    logged_bytes += text.length;
    is_full = value_get_count(entries) + 1 == MAX_ENTRIES || logged_bytes > MAX_LOGGED_BYTES;
    if (is_full)
        event_warning("there are too many lookups to record; provenance.json has the first %zu",
                      value_get_count(entries) + 1);
    map_set(entry, "values", value_copy(values)); /* a template may change its list */
    map_set(entries, key, STEAL(entry));
    return map_get(entries, key);
}

/* By the name of a variable or file, or by what the value looks like. */
static const char *get_secret_name(const char *lookup, const char *term, const char *value)
{
    if (text_starts_with(value, "-----BEGIN ") && strstr(value, "PRIVATE KEY"))
        return "private_key";
    autofree char *stem = xstrdup(path_get_basename(term));
    if (text_equal(lookup, "file") && text_ends_with(stem, ".txt"))
        *strrchr(stem, '.') = '\0';
    if (text_is_one_of(lookup, (const char *const[]){"ini", "csvfile", nullptr}))
        *stem = '\0';
    autofree char *key = *stem ? STEAL(stem) : xstrndup(term, strcspn(term, " "));
    return secret_is_named(key, value) ? text_intern(key) : nullptr;
}

static bool is_readable_by_others(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && (status.st_mode & (S_IRGRP | S_IROTH));
}

/* The inputs are meant for publication, so there only a single word in a file with a restrictive
 * mode counts. */
static bool is_private_file(const char *path, const struct value *content)
{
    autofree char *real = realpath(path, nullptr);
    if (!real || is_credentials_file(path) || is_credentials_file(real))
        return true;
    for (size_t i = 0; i < ARRAY_LEN(input_directories); i++) {
        autofree char *text = text_trim(value_get_text(content));
        if (input_directories[i] && path_strip_prefix(real, input_directories[i]))
            return !is_readable_by_others(real) && is_readable_by_others(input_directories[i]) &&
                   !strpbrk(text, " \t\n");
    }
    return !text_ends_with(real, ".pub") && path_looks_private(real);
}

/* Returns true if a command's `argument` names a private data file. `output` is treated as its
 * content. */
static bool names_private_file(const char *argument, const struct value *output)
{
    static const char *const homes[] = {"$HOME/", "${HOME}/"};
    autofree char *path = path_expand_home(argument);
    for (size_t i = 0; i < ARRAY_LEN(homes) && getenv("HOME"); i++) {
        if (text_starts_with(argument, homes[i])) {
            free(path);
            path = path_join(getenv("HOME"), argument + strlen(homes[i]));
        }
    }
    struct stat status;
    return value_get_text(output) && stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           !(status.st_mode & S_IXUSR) && !text_equal(path, "/etc/passwd") &&
           is_private_file(path, output);
}

/* As `cat ~/.netrc`, `pass show db` or `gh auth token` do. */
static bool reads_credentials(const char *lookup, const struct value *terms,
                              const struct value *values)
{
    if (!is_command(lookup))
        return false;
    LIST_EACH (term, terms) {
        autoerror struct error ignored = {0};
        autovalue struct value *words = shell_split(value_get_text(term) ?: "", &ignored);
        LIST_EACH (word, words) {
            const char *text = value_get_text(word);
            if (is_credentials_file(text) || names_private_file(text, list_get(values, 0)) ||
                (!strpbrk(text, " =") && !text_equal(text, "pwd") &&
                 !text_equal(text, "/etc/passwd") && !text_equal(text, "passwd") &&
                 secret_name_suggests(text)))
                return true;
        }
    }
    return false;
}

/* Keeps `values` out of provenance.json and of the recorded commands. */
static void omit_values(const char *name, const struct value *terms, const struct value *values)
{
    struct value *entry = reads_external_data(name) ? get_entry(name, terms, values) : nullptr;
    if (entry)
        map_set(entry, "secret", value_bool(true));
    LIST_EACH (value, entry ? values : nullptr)
        secret_add_private(value_get_text(value) ?: "");
}

void lookup_log_add(const char *name, const struct value *terms, const struct value *values)
{
    if (has_read_linked_file)
        omit_values(name, terms, values);
    has_read_linked_file = false;
    if (!reads_external_data(name))
        return;
    for (size_t i = 0; i < value_get_count(values); i++) {
        const char *value = value_get_text(list_get(values, i));
        const char *term = value_get_text(list_get(terms, i));
        const char *secret =
            value && term ? get_secret_name(get_short_name(name), term, value) : nullptr;
        if (secret)
            secret_add(secret, value, false);
        if (value)
            secret_register_credentials(value, strlen(value), SYNTAX_TEXT);
    }
    get_entry(name, terms, values);
    if (reads_credentials(name, terms, values))
        lookup_log_hide(name, terms, values);
}

void lookup_log_set_input_directories(const char *scenario, const char *artifacts)
{
    input_directories[0] = text_intern(scenario);
    input_directories[1] = artifacts ? text_intern(artifacts) : nullptr;
}

static bool is_input(const char *path)
{
    return (input_directories[0] && path_strip_prefix(path, input_directories[0])) ||
           (input_directories[1] && path_strip_prefix(path, input_directories[1]));
}

bool lookup_log_add_file(const char *path, const struct buffer *content)
{
    /* `archive` leaves such a file out, so no record may quote it. */
    autofree char *real = realpath(path, nullptr);
    autofree char *normalized = path_normalize(path);
    has_read_linked_file |= real && is_input(normalized) && !is_input(real);
    autovalue struct value *text = value_bytes(buffer_get_text(content), content->length);
    bool is_private = is_private_file(path, text);
    secret_register_credentials(
        buffer_get_text(content), content->length,
        secret_detect_syntax(path, buffer_get_text(content), content->length));
    if (is_private)
        secret_register_private(path_get_basename(path) + (*path_get_basename(path) == '.'), text);
    return is_private;
}

void lookup_log_hide(const char *name, const struct value *terms, const struct value *values)
{
    omit_values(name, terms, values);
    bool is_env = text_equal(get_short_name(name), "env");
    if (is_env || is_command(name) || text_equal(get_short_name(name), "file"))
        secret_register_private(is_env ? value_get_text(list_get(terms, 0)) ?: "env" : "lookup",
                                values);
}

void lookup_log_add_path(const char *path, enum path_use use)
{
    paths = paths ?: value_map();
    if (path && (map_get(paths, path) || value_get_count(paths) < MAX_ENTRIES) &&
        use >= map_get_int(paths, path, PATH_CHECKED))
        map_set(paths, path, value_int(use));
}

struct value *lookup_log_take(void)
{
    autovalue struct value *logged = STEAL(entries);
    struct value *list = value_list();
    MAP_EACH (entry, logged)
        list_add(list, value_ref(entry->value));
    logged_bytes = 0;
    is_full = false;
    return list;
}

struct value *lookup_log_take_paths(void)
{
    autovalue struct value *logged = STEAL(paths);
    struct value *map = value_map();
    MAP_EACH (entry, logged)
        map_put(map, value_ref(entry->key), value_bool(entry->value->integer == PATH_SENT));
    return map;
}

#include "files.h"

#include "../expand.h"
#include "e2c/base/clock.h"
#include "e2c/base/digest.h"
#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/regex.h"
#include "e2c/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

enum { FILES_PER_ITEM = 256, WHOLE_FILE_LIMIT = 1 << 30 };

/* Shell patterns, or with use_regex the compiled ones. */
struct patterns {
    const struct value *texts;
    struct regex **regexes;
    size_t regex_count;
};

/* A lower bound of `amount`, or an upper bound if it was written with a minus sign. */
struct bound {
    bool is_set, is_upper;
    double amount;
};

struct find_state {
    struct request *request;
    const struct find_request *args;
    struct patterns requested, excluded;
    struct regex *contains;
    struct bound age, size;
    int64_t examined, matched;
    struct value *batch, *skipped;
    struct value *names; /* of users and groups, by "uID" and "gID" */
};

static void search_clear(struct find_state *search)
{
    struct patterns *both[] = {&search->requested, &search->excluded};
    for (size_t i = 0; i < ARRAY_LEN(both); i++) {
        for (size_t j = 0; j < both[i]->regex_count; j++)
            regex_destroy(both[i]->regexes[j]);
        free(both[i]->regexes);
    }
    regex_destroy(search->contains);
    value_unref(search->batch);
    value_unref(search->skipped);
    value_unref(search->names);
}

[[nodiscard]] static int read_patterns(const struct value *texts, bool are_regexes,
                                       struct patterns *out, struct error *err)
{
    out->texts = texts;
    LIST_EACH (text, are_regexes ? out->texts : nullptr) {
        struct regex *regex = regex_create(value_get_text(text), REGEX_ANCHORED, err);
        if (!regex)
            return -1;
        *APPEND(out->regexes, out->regex_count) = regex;
    }
    return 0;
}

[[nodiscard]] static int any_matches(const struct patterns *patterns, const char *name,
                                     struct error *err)
{
    for (size_t i = 0; i < value_get_count(patterns->texts); i++) {
        int matches =
            patterns->regexes
                ? regex_search(patterns->regexes[i], name, strlen(name), 0, err)
                : fnmatch(value_get_text(list_get(patterns->texts, i)), name, FNM_NOESCAPE) == 0;
        if (matches)
            return matches;
    }
    return 0;
}

[[nodiscard]] static int read_bound(const char *name, const char *text, const char *units,
                                    const double *factors, struct bound *out, struct error *err)
{
    if (!text)
        return 0;
    char *rest = nullptr;
    long long number = strtoll(text, &rest, 10);
    const char *unit = *rest ? strchr(units, tolower((unsigned char)*rest)) : units;
    if (rest == text || !unit || (*rest && rest[1]))
        return error_set(err,
                         "failed to process %s '%s': expected a whole number, then one of '%s'",
                         name, text, units);
    *out = (struct bound){true, number < 0, fabs((double)number) * factors[unit - units]};
    return 0;
}

static bool is_within(struct bound bound, double amount)
{
    return !bound.is_set || (bound.is_upper ? amount <= bound.amount : amount >= bound.amount);
}

/* A file that cannot be read has no match. */
[[nodiscard]] static int has_content(const struct find_state *search, const char *path,
                                     struct error *err)
{
    if (search->args->read_whole_file) {
        autobuffer struct buffer text = {0};
        autoerror struct error ignored = {0};
        if (file_read(path, WHOLE_FILE_LIMIT, &text, &ignored) < 0)
            return ignored.code == EFBIG ? error_copy(err, &ignored) : 0;
        return regex_search(search->contains, buffer_get_text(&text), text.length, 0, err);
    }
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    autofree char *line = nullptr;
    size_t capacity = 0;
    int found = 0;
    for (ssize_t length; !found && (length = getline(&line, &capacity, file)) >= 0;)
        found = regex_search(search->contains, line, (size_t)length, 0, err);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): autofree frees `line` */
    fclose(file);
    return found;
}

static bool has_type(const char *type, mode_t mode)
{
    return text_equal(type, "any") || text_equal(type, S_ISREG(mode)   ? "file"
                                                       : S_ISDIR(mode) ? "directory"
                                                       : S_ISLNK(mode) ? "link"
                                                                       : "");
}

[[nodiscard]] static int is_match(const struct find_state *search, const char *path,
                                  const struct stat *status, struct error *err)
{
    const char *name = path_get_basename(path);
    const char *type = search->args->file_type ?: "file";
    char stamp = *(search->args->age_stamp ?: "mtime");
    struct timespec time = stamp == 'a'   ? status->st_atim
                           : stamp == 'c' ? status->st_ctim
                                          : status->st_mtim;
    if ((name[0] == '.' && !search->args->hidden) || !has_type(type, status->st_mode) ||
        !is_within(search->age, clock_wall() - (double)time.tv_sec - (double)time.tv_nsec * 1e-9) ||
        (S_ISREG(status->st_mode) && !is_within(search->size, (double)status->st_size)))
        return 0;
    int requested =
        value_get_count(search->requested.texts) ? any_matches(&search->requested, name, err) : 1;
    if (requested <= 0)
        return requested;
    int excluded = any_matches(&search->excluded, name, err);
    if (excluded)
        return excluded < 0 ? -1 : 0;
    return search->contains && text_equal(type, "file") ? has_content(search, path, err) : 1;
}

static struct value *get_owner_name(struct find_state *search, bool is_group, uint32_t id)
{
    autofree char *key = xasprintf("%c%u", is_group ? 'g' : 'u', id);
    if (!map_get(search->names, key)) {
        autofree char *name = get_name_for_id(is_group, id);
        map_set(search->names, key, value_string(name ?: ""));
    }
    return value_ref(map_get(search->names, key));
}

[[nodiscard]] static int flush_batch(struct find_state *search, struct error *err)
{
    autovalue struct value *batch = search->batch;
    search->batch = value_list();
    const struct found_files item = {.files = (const struct value **)list_begin(batch),
                                     .files_count = value_get_count(batch)};
    return request_write_item(search->request, MESSAGE_REF(found_files, &item), err);
}

[[nodiscard]] static int examine_path(struct find_state *search, const char *path,
                                      struct error *err)
{
    struct stat status;
    int matches = lstat(path, &status) < 0 ? 0 : is_match(search, path, &status, err);
    if (matches <= 0)
        return matches;
    struct value *file = describe_status(path, &status);
    list_add(search->batch, file);
    map_set(file, "pw_name", get_owner_name(search, false, status.st_uid));
    map_set(file, "gr_name", get_owner_name(search, true, status.st_gid));
    if (S_ISREG(status.st_mode) && search->args->get_checksum) {
        autofree char *checksum = digest_hash_file("sha1", path, err);
        if (!checksum)
            return -1;
        map_set(file, "checksum", value_string(checksum));
    }
    return ++search->matched % FILES_PER_ITEM == 0 ? flush_batch(search, err) : 0;
}

static bool should_descend(const struct find_state *search, const char *parent,
                           const char *directory, int64_t depth)
{
    int64_t limit = search->args->depth;
    if (!search->args->recurse || (limit > 0 && depth >= limit))
        return false;
    if (!text_equal(get_path_state(directory), "link"))
        return true;
    /* A symlink to an ancestor would form a cycle. */
    autofree char *real_parent = realpath(parent, nullptr);
    autofree char *real_directory = realpath(directory, nullptr);
    autofree char *parent_prefix = path_join(real_parent ?: "/", "");
    autofree char *directory_prefix = path_join(real_directory ?: "/", "");
    return search->args->follow && !text_starts_with(parent_prefix, directory_prefix);
}

/* Visits a directory's files, then its subdirectories, then their contents, like Python's
 * os.walk(). */
[[nodiscard]] static int search_directory(struct find_state *search, const char *path,
                                          int64_t depth, struct error *err)
{
    autoerror struct error ignored = {0};
    autovalue struct value *names = directory_list(path[0] ? path : ".", &ignored);
    if (!names)
        map_set(search->skipped, path, value_string(ignored.message));
    search->examined += (int64_t)value_get_count(names);
    autovalue struct value *directories = value_list();
    LIST_EACH (name, names) {
        autofree char *child = path_join(path, value_get_text(name));
        if (path_is_directory(child))
            list_add(directories, value_string(child));
        else if (examine_path(search, child, err) < 0)
            return -1;
    }
    LIST_EACH (directory, directories) {
        if (examine_path(search, value_get_text(directory), err) < 0)
            return -1;
    }
    LIST_EACH (directory, directories) {
        if (should_descend(search, path[0] ? path : ".", value_get_text(directory), depth) &&
            search_directory(search, value_get_text(directory), depth + 1, err) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static int read_search(struct find_state *search, struct error *err)
{
    static const double seconds[] = {1, 60, 3600, 86400, 604800};
    static const double bytes[] = {1, 0x1p10, 0x1p20, 0x1p30, 0x1p40};
    const struct find_request *args = search->args;
    const char *contains = args->contains;
    unsigned flags = args->read_whole_file ? 0 : REGEX_ANCHORED;
    if ((contains && !(search->contains = regex_create(contains, flags, err))) ||
        read_patterns(args->patterns, args->use_regex, &search->requested, err) < 0 ||
        read_patterns(args->excludes, args->use_regex, &search->excluded, err) < 0 ||
        read_bound("age", args->age, "smhdw", seconds, &search->age, err) < 0)
        return -1;
    return read_bound("size", args->size, "bkmgt", bytes, &search->size, err);
}

[[nodiscard]] static struct value *run_find(struct request *request,
                                            const struct find_request *args, struct error *err)
{
    [[gnu::cleanup(search_clear)]] struct find_state search = {
        request, args, .batch = value_list(), .skipped = value_map(), .names = value_map()};
    if (read_search(&search, err) < 0)
        return nullptr;
    LIST_EACH (item, args->paths) {
        autofree char *expanded = expand_path(value_get_text(item));
        autofree char *path = path_normalize(expanded);
        if (!path_is_directory(expanded))
            map_set(search.skipped, expanded, value_printf("'%s' is not a directory", expanded));
        else if (search_directory(&search, text_equal(path, ".") ? "" : path, 1, err) < 0)
            return nullptr;
    }
    if (flush_batch(&search, err) < 0)
        return nullptr;
    return MAP({"msg", value_string(value_get_count(search.skipped)
                                        ? "Not all paths examined, check warnings for details"
                                        : "All paths examined")},
               {"matched", value_int(search.matched)}, {"examined", value_int(search.examined)},
               {"skipped_paths", value_ref(search.skipped)});
}

int serve_find(struct request *request, const struct find_request *args, struct module_reply *reply,
               struct error *err)
{
    return set_module_result(reply, run_find(request, args, err));
}

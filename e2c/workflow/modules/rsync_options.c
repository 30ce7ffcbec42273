/* Translates rsync's command line to the options of protocol/tree.h. */
#include "modules.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"
#include "e2c/protocol/tree_file.h"

#include <string.h>

enum { PATTERN_FILE_LIMIT = 16 << 20 };

#define OPTION(name) offsetof(struct tree_options, name)

static const struct rsync_flag {
    const char *name;
    char letter;
    size_t offsets[8]; /* of the options it sets, up to a 0; none if it changes no result here */
} flags[] = {
    {"archive",
     'a',
     {OPTION(recursive), OPTION(links), OPTION(perms), OPTION(times), OPTION(owner), OPTION(group),
      OPTION(specials)}},
    {"recursive", 'r', {OPTION(recursive)}},
    {"dirs", 'd', {OPTION(dirs)}},
    {"links", 'l', {OPTION(links)}},
    {"copy-links", 'L', {OPTION(copy_links)}},
    {"copy-dirlinks", 'k', {OPTION(copy_dirlinks)}},
    {"keep-dirlinks", 'K', {OPTION(keep_dirlinks)}},
    {"copy-unsafe-links", 0, {OPTION(copy_unsafe_links)}},
    {"safe-links", 0, {OPTION(safe_links)}},
    {"perms", 'p', {OPTION(perms)}},
    {"executability", 'E', {OPTION(executability)}},
    {"times", 't', {OPTION(times)}},
    {"omit-dir-times", 'O', {OPTION(omit_dir_times)}},
    {"owner", 'o', {OPTION(owner)}},
    {"group", 'g', {OPTION(group)}},
    {"numeric-ids", 0, {OPTION(numeric_ids)}},
    {"specials", 'D', {OPTION(specials)}},
    {"delete", 0, {OPTION(delete)}},
    {"del", 0, {OPTION(delete)}},
    {"delete-before", 0, {OPTION(delete)}},
    {"delete-during", 0, {OPTION(delete)}},
    {"delete-delay", 0, {OPTION(delete)}},
    {"delete-after", 0, {OPTION(delete)}},
    {"delete-excluded", 0, {OPTION(delete), OPTION(delete_excluded)}},
    {"checksum", 'c', {OPTION(checksum)}},
    {"size-only", 0, {OPTION(size_only)}},
    {"ignore-times", 'I', {OPTION(ignore_times)}},
    {"update", 'u', {OPTION(update)}},
    {"existing", 0, {OPTION(existing)}},
    {"ignore-non-existing", 0, {OPTION(existing)}},
    {"ignore-existing", 0, {OPTION(ignore_existing)}},
    {"ignore-missing-args", 0, {OPTION(ignore_missing_args)}},
    {"prune-empty-dirs", 'm', {OPTION(prune_empty_dirs)}},
    {"one-file-system", 'x', {OPTION(one_file_system)}},
    {"dry-run", 'n', {OPTION(dry_run)}},
    {"verbose", 'v'},
    {"quiet", 'q'},
    {"compress", 'z'},
    {"human-readable", 'h'},
    {"itemize-changes", 'i'},
    {"whole-file", 'W'},
    {"protect-args", 's'},
    {"progress", 'P'},
    {"partial"},
    {"delay-updates"},
    {"stats"},
    {"motd"},
    {"mkpath"},
};

static void apply_flag(const struct rsync_flag *flag, bool on, struct tree_options *options)
{
    for (const size_t *offset = flag->offsets; *offset; offset++)
        *(bool *)((char *)options + *offset) = on;
}

/* By its long name, or by a name of one letter. */
static const struct rsync_flag *find_flag(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(flags); i++) {
        if (text_equal(name, flags[i].name) || (name[0] && name[0] == flags[i].letter && !name[1]))
            return &flags[i];
    }
    return nullptr;
}

struct option_reader {
    const struct module_call *call;
    struct tree_options *options;
    struct value *rules; /* the list that options->rules points to */
    const char *name;    /* of the current option */
};

/* A pattern may start with "+ " or "- ", whichever option gives it. */
[[nodiscard]] static int read_pattern(const struct option_reader *reader, const char *pattern,
                                      struct error *)
{
    struct value *rules = reader->rules;
    if (text_starts_with(pattern, "+ ") || text_starts_with(pattern, "- "))
        list_add(rules, value_string(pattern));
    else if (pattern[0])
        list_add(rules, value_printf("%c %s", reader->name[0] == 'i' ? '+' : '-', pattern));
    return 0;
}

[[nodiscard]] static int read_pattern_file(const struct option_reader *reader, const char *name,
                                           struct error *err)
{
    if (!reader->call)
        return 0;
    autofree char *path = module_find_source(reader->call, name, err);
    autobuffer struct buffer text = {0};
    if (!path || file_read(path, PATTERN_FILE_LIMIT, &text, err) < 0)
        return -1;
    for (char *rest = text.data, *line; (line = strsep(&rest, "\r\n"));) {
        if (line[0] != '#' && line[0] != ';')
            (void)read_pattern(reader, line, err);
    }
    return 0;
}

[[nodiscard]] static int read_filter(const struct option_reader *reader, const char *rule,
                                     struct error *err)
{
    struct value *read = tree_rule_read(rule, err);
    if (read)
        list_add(reader->rules, read);
    return read ? 0 : -1;
}

static void add_change(struct tree_options *options, const char **changes, const char *change)
{
    *changes =
        MESSAGE_OWN(options, xasprintf("%s%s%s", *changes ?: "", *changes ? "," : "", change));
}

/* "Du+x,F644": D is for directories only, and F for files only. */
[[nodiscard]] static int read_chmod(const struct option_reader *reader, const char *spec,
                                    struct error *err)
{
    autovalue struct value *parts = text_split(spec, ',');
    LIST_EACH (item, parts) {
        const char *part = value_get_text(item);
        const char *change = part + (part[0] == 'D' || part[0] == 'F');
        if (mode_change(change, &(mode_t){0}, err) < 0)
            return -1;
        if (part[0] != 'D')
            add_change(reader->options, &reader->options->file_chmod, change);
        if (part[0] != 'F')
            add_change(reader->options, &reader->options->directory_chmod, change);
    }
    return 0;
}

[[nodiscard]] static int read_chown(const struct option_reader *reader, const char *spec,
                                    struct error *)
{
    size_t length = strcspn(spec, ":");
    if (length > 0)
        reader->options->set_owner = MESSAGE_OWN(reader->options, xstrndup(spec, length));
    if (spec[length] && spec[length + 1])
        reader->options->set_group = MESSAGE_OWN(reader->options, xstrdup(spec + length + 1));
    return 0;
}

[[nodiscard]] static int read_size(const struct option_reader *reader, const char *text,
                                   struct error *err)
{
    uint64_t bytes = 0;
    if (parse_size(text, &bytes, err) < 0)
        return -1;
    int64_t size = bytes > INT64_MAX ? INT64_MAX : (int64_t)bytes;
    if (text_equal(reader->name, "min-size"))
        reader->options->min_size = size;
    else
        reader->options->max_size = (optional_int64){size, true};
    return 0;
}

static const struct rsync_setting {
    const char *name;
    int (*read)(const struct option_reader *reader, const char *text,
                struct error *err); /* or none */
} settings[] = {
    {"exclude", read_pattern},
    {"include", read_pattern},
    {"exclude-from", read_pattern_file},
    {"include-from", read_pattern_file},
    {"filter", read_filter},
    {"chmod", read_chmod},
    {"chown", read_chown},
    {"min-size", read_size},
    {"max-size", read_size},
    {"info"},
    {"compress-level"},
    {"timeout"},
};

static int set_unsupported_option_error(const char *word, struct error *err)
{
    const char *option_names[ARRAY_LEN(flags) + ARRAY_LEN(settings) + 1] = {0};
    for (size_t i = 0; i + 1 < ARRAY_LEN(option_names); i++)
        option_names[i] =
            i < ARRAY_LEN(flags) ? flags[i].name : settings[i - ARRAY_LEN(flags)].name;
    autofree char *name = xstrndup(word, strcspn(word, "="));
    const char *closest = text_find_closest(name + strspn(name, "-"), option_names);
    error_set(err, "the rsync option '%s' is not supported", word);
    if (closest)
        return error_hint(err, "did you mean --%s?", closest);
    return error_hint(err, "docs/modules.md lists the supported ones");
}

[[nodiscard]] static int read_letters(const char *word, struct tree_options *options,
                                      struct error *err)
{
    if (word[0] != '-' || !word[1])
        return set_unsupported_option_error(word, err);
    for (const char *letter = word + 1; *letter; letter++) {
        const struct rsync_flag *flag = find_flag((char[]){*letter, '\0'});
        if (!flag)
            return set_unsupported_option_error((char[]){'-', *letter, '\0'}, err);
        apply_flag(flag, true, options);
    }
    return 0;
}

/* Reads the option at `*position`, and also consumes the next word if that is its value. */
[[nodiscard]] static int read_option(struct option_reader *reader, const struct value *words,
                                     size_t *position, struct error *err)
{
    const char *word = value_get_text(list_get(words, *position));
    bool is_filter = text_equal(word, "-f");
    if (!text_starts_with(word, "--") && !is_filter)
        return read_letters(word, reader->options, err);
    autofree char *name =
        is_filter ? xstrdup("filter") : xstrndup(word + 2, strcspn(word + 2, "="));
    const char *equals = strchr(word, '=');
    bool is_negated = text_starts_with(name, "no-");
    const struct rsync_flag *flag =
        equals ? nullptr : find_flag(is_negated ? name + strlen("no-") : name);
    if (flag) {
        apply_flag(flag, !is_negated, reader->options);
        return 0;
    }
    for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
        if (!text_equal(name, settings[i].name))
            continue;
        const char *text = equals ? equals + 1 : value_get_text(list_get(words, ++*position));
        reader->name = settings[i].name;
        if (!text)
            return error_set(err, "the rsync option '%s' needs a value", word);
        return settings[i].read ? settings[i].read(reader, text, err) : 0;
    }
    return set_unsupported_option_error(word, err);
}

/* Ansible joins the options into a command line, so quotes work and one item may hold several. */
[[nodiscard]] static struct value *split_words(const struct value *items, struct error *err)
{
    autovalue struct value *words = value_list();
    LIST_EACH (item, items) {
        if (!is_constant(item)) {
            /* It may be the value of the option before it, or an option with the next as value. */
            const char *last = value_get_text(list_get(words, value_get_count(words) - 1));
            if (last && last[0] == '-' && !strchr(last, '='))
                list_remove(words, value_get_count(words) - 1);
            break;
        }
        autofree char *text = value_to_text(item);
        autovalue struct value *parts = shell_split(text, err);
        if (!parts) {
            error_locate(err, item->location);
            return nullptr;
        }
        LIST_EACH (part, parts) {
            part->location = item->location;
            list_add(words, value_ref(part));
        }
    }
    return STEAL(words);
}

int rsync_options_read(const struct module_call *call, const struct value *items,
                       struct tree_options *options, struct error *err)
{
    autovalue struct value *words = split_words(items, err);
    struct option_reader reader = {call, options, MESSAGE_OWN(options, value_list())};
    options->rules = reader.rules;
    for (size_t position = 0; position < value_get_count(words); position++) {
        struct source_location location = list_get(words, position)->location;
        if (read_option(&reader, words, &position, err) < 0)
            return error_locate(err, location);
    }
    return words ? 0 : -1;
}

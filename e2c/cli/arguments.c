#include "arguments.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <ctype.h>
#include <string.h>

const struct flag global_flags[] = {
    {"help", 'h', nullptr, "show the help"},
    {"version", 0, nullptr, "show the version"},
    {"debug", 'd', nullptr, "also show debug messages"},
    {"mute-enoslib", 'e', nullptr, "accepted for compatibility with E2Clab; has no effect"},
    {"mute-ansible", 'a', nullptr, "show only the tasks that fail"},
    {"ansible-forks", 0, "N",
     "accepted for compatibility with E2Clab; a task starts on all nodes at once"},
    {nullptr},
};

struct argument_parser {
    struct command_line *arguments;
    char *const *next; /* the words still to read; NULL-terminated */
};

int usage_error(struct error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    autofree char *message = xvasprintf(format, args);
    va_end(args);
    error_set(err, "%s", message);
    return error_status(err, STATUS_USAGE);
}

static int add_help_hint(const struct command *command, struct error *err)
{
    return error_hint(err, "see `e2c %s%s--help`", command ? command->name : "",
                      command ? " " : "");
}

static char *replace_separators(const char *name, char separator)
{
    char *copy = xstrdup(name);
    for (char *cursor = copy; (cursor = strpbrk(cursor, "-_")); cursor++)
        *cursor = separator;
    return copy;
}

static bool flag_names_equal(const char *a, const char *b)
{
    autofree char *left = replace_separators(a, '-');
    autofree char *right = replace_separators(b, '-');
    return text_equal(left, right);
}

static void add_flags(const struct flag ***flags, size_t *count, const struct flag *added)
{
    for (; added && added->name; added++)
        *APPEND(*flags, *count) = added;
}

/* NULL-terminated. Global flags come last, so that the command's letters take precedence. */
static const struct flag **collect_flags(const struct command *command, const struct flag *global)
{
    const struct flag **flags = nullptr;
    size_t count = 0;
    RUN_OPTION_EACH (option) {
        if (command && (option->commands & command->option_set))
            *APPEND(flags, count) = &option->flag;
    }
    add_flags(&flags, &count, command ? command->flags : nullptr);
    add_flags(&flags, &count, global);
    *APPEND(flags, count) = nullptr;
    return flags;
}

struct flag *command_list_flags(const struct command *command)
{
    autofree const struct flag **pointers = collect_flags(command, nullptr);
    struct flag *flags = nullptr;
    size_t count = 0;
    for (size_t i = 0; pointers[i]; i++)
        *APPEND(flags, count) = *pointers[i];
    *APPEND(flags, count) = (struct flag){nullptr};
    return flags;
}

const struct flag *flag_find(const struct command *command, const char *name, char letter)
{
    autofree const struct flag **flags = collect_flags(command, global_flags);
    for (size_t i = 0; flags[i]; i++) {
        if (name ? flag_names_equal(flags[i]->name, name) : flags[i]->letter == letter)
            return flags[i];
    }
    return nullptr;
}

[[nodiscard]] static int set_unknown_flag_error(const struct command *command, const char *name,
                                                struct error *err)
{
    autofree const struct flag **flags = collect_flags(command, global_flags);
    autofree const char **names = nullptr;
    size_t count = 0;
    for (size_t i = 0; flags[i]; i++)
        *APPEND(names, count) = flags[i]->name;
    *APPEND(names, count) = nullptr;
    usage_error(err, "%s has no option --%s", command ? command->name : "e2c", name);
    const char *closest = text_find_closest(name, names);
    return closest ? error_hint(err, "did you mean --%s?", closest) : add_help_hint(command, err);
}

/* Stores `value` under both spellings of the name. Takes ownership of `value`. */
static void set_flag(struct value *flags, const struct flag *flag, struct value *value)
{
    autovalue struct value *owned_value = value;
    autofree char *list_key = xasprintf("%s[]", flag->name);
    autovalue struct value *values = value_ref(map_get(flags, list_key)) ?: value_list();
    list_add(values, value_ref(owned_value));
    for (const char *separator = "-_"; *separator; separator++) {
        autofree char *name = replace_separators(flag->name, *separator);
        autofree char *list_name = replace_separators(list_key, *separator);
        map_set(flags, name, value_ref(owned_value));
        if (flag->argument)
            map_set(flags, list_name, value_ref(values));
    }
}

/* `attached` is the text after "=" or after the letter, or NULL. */
[[nodiscard]] static int parse_flag(struct argument_parser *parser, const struct flag *flag,
                                    const char *attached, struct error *err)
{
    if (!flag->argument && attached)
        return usage_error(err, "--%s takes no value", flag->name);
    if (flag->argument && !attached && (!*parser->next || text_starts_with(*parser->next, "--")))
        return usage_error(err, "--%s needs a value: --%s %s", flag->name, flag->name,
                           flag->argument);
    set_flag(parser->arguments->flags, flag,
             flag->argument ? value_string(attached ?: *parser->next++) : value_bool(true));
    return 0;
}

[[nodiscard]] static int parse_long(struct argument_parser *parser, const char *word,
                                    struct error *err)
{
    const char *equals = strchrnul(word, '=');
    autofree char *name = xstrndup(word, (size_t)(equals - word));
    const struct flag *flag = flag_find(parser->arguments->command, name, 0);
    if (!flag)
        return set_unknown_flag_error(parser->arguments->command, name, err);
    return parse_flag(parser, flag, *equals ? equals + 1 : nullptr, err);
}

[[nodiscard]] static int parse_letters(struct argument_parser *parser, const char *letters,
                                       struct error *err)
{
    const struct command *command = parser->arguments->command;
    for (const char *cursor = letters; *cursor; cursor++) {
        const struct flag *flag = flag_find(command, nullptr, *cursor);
        if (!flag) {
            usage_error(err, "%s has no option -%c", command ? command->name : "e2c", *cursor);
            if (flag_find(command, letters, 0))
                return error_hint(err, "did you mean --%s?", letters);
            return add_help_hint(command, err);
        }
        if (flag->argument)
            return parse_flag(parser, flag, cursor[1] ? cursor + 1 + (cursor[1] == '=') : nullptr,
                              err);
        set_flag(parser->arguments->flags, flag, value_bool(true));
    }
    return 0;
}

const struct command *command_find(const char *name)
{
    for (const struct command *const *entry = commands; *entry; entry++) {
        if (flag_names_equal((*entry)->name, name))
            return *entry;
    }
    return nullptr;
}

[[nodiscard]] static int parse_command(struct command_line *arguments, const char *name,
                                       struct error *err)
{
    if (text_equal(name, "help")) {
        map_set(arguments->flags, "help", value_bool(true));
        return 0;
    }
    arguments->command = command_find(name);
    if (arguments->command)
        return 0;
    autofree const char **names = nullptr;
    size_t count = 0;
    for (const struct command *const *entry = commands; *entry; entry++)
        *APPEND(names, count) = (*entry)->name;
    *APPEND(names, count) = nullptr;
    usage_error(err, "there is no command '%s'", name);
    const char *closest = text_find_closest(name, names);
    return closest ? error_hint(err, "did you mean '%s'?", closest) : add_help_hint(nullptr, err);
}

[[nodiscard]] static int parse_word(struct argument_parser *parser, struct error *err)
{
    struct command_line *arguments = parser->arguments;
    const char *word = *parser->next++;
    if (text_equal(word, "--")) {
        const struct command *command = arguments->command;
        bool takes_trailing = command && command->operands && strstr(command->operands, "--");
        while (command && *parser->next)
            list_add(takes_trailing ? arguments->trailing : arguments->operands,
                     value_string(*parser->next++));
        return 0;
    }
    if (text_starts_with(word, "--"))
        return parse_long(parser, word + 2, err);
    if (word[0] == '-' && word[1] != '\0')
        return parse_letters(parser, word + 1, err);
    if (!arguments->command)
        return parse_command(arguments, word, err);
    /* A command that takes nothing but a command line needs no "--" before it. */
    bool starts_trailing = text_starts_with(arguments->command->operands ?: "", "--");
    list_add(starts_trailing ? arguments->trailing : arguments->operands, value_string(word));
    while (starts_trailing && *parser->next)
        list_add(arguments->trailing, value_string(*parser->next++));
    return 0;
}

static const char *read_flag_variable(const char *name, const char *suffix, struct buffer *variable)
{
    buffer_add_text(variable, "E2C_");
    for (const char *cursor = name; *cursor; cursor++)
        buffer_add_char(variable, (char)(*cursor == '-' ? '_' : toupper((unsigned char)*cursor)));
    buffer_add_text(variable, suffix);
    const char *value = getenv(variable->data);
    return value && *value ? value : nullptr;
}

[[nodiscard]] static int apply_flag_default(struct value *flags, const struct flag *flag,
                                            struct error *err)
{
    autobuffer struct buffer variable = {0};
    const char *value = read_flag_variable(flag->name, "", &variable);
    if (!value || map_get(flags, flag->name) || text_equal(flag->name, "help") ||
        text_equal(flag->name, "version"))
        return 0;
    autofree char *lower = text_to_lower(value);
    if (flag->argument)
        set_flag(flags, flag, value_string(value));
    else if (text_is_one_of(lower, (const char *[]){"1", "true", "yes", "on", nullptr}))
        set_flag(flags, flag, value_bool(true));
    else if (!text_is_one_of(lower, (const char *[]){"0", "false", "no", "off", nullptr}))
        return usage_error(err, "%s must be true or false, not '%s'", variable.data, value);
    return 0;
}

/* The parsed `operands` text of a command. */
struct operand_spec {
    struct value *names; /* without their brackets */
    size_t min_count;
    size_t max_count;
};

static struct operand_spec parse_operand_spec(const char *operands)
{
    struct operand_spec spec = {.names = value_list()};
    autofree char *copy = xstrdup(operands ?: "");
    char *trailing = strstr(copy, "--");
    if (trailing)
        *trailing = '\0';
    autovalue struct value *words = text_split(copy, ' ');
    bool is_optional = false;
    LIST_EACH (entry, words) {
        const char *word = value_get_text(entry);
        is_optional |= *word == '[';
        word += strspn(word, "[");
        size_t length = strcspn(word, "].");
        if (length == 0)
            continue;
        list_add(spec.names, value_bytes(word, length));
        spec.min_count += !is_optional;
    }
    spec.max_count = strstr(copy, "...") ? SIZE_MAX : value_get_count(spec.names);
    return spec;
}

struct value *command_list_operand_names(const struct command *command)
{
    return parse_operand_spec(command->operands).names;
}

static const char *get_default_directory(const struct operand_spec *spec, size_t index)
{
    const char *name = value_get_text(list_get(spec->names, index));
    autobuffer struct buffer variable = {0};
    if (!text_equal(name, "SCENARIO") && !text_equal(name, "ARTIFACTS"))
        return nullptr;
    return read_flag_variable(name, "_DIR", &variable);
}

static void apply_operand_defaults(struct value *operands, const struct operand_spec *spec)
{
    /* The first operand is the scenario unless it cannot be, as in `workflow launch` or `ssh
     * node0`. */
    size_t operand_count = value_get_count(operands);
    const char *scenario = get_default_directory(spec, 0);
    if (scenario && operand_count > 0 && operand_count < spec->max_count) {
        bool is_directory = path_is_directory(value_get_text(list_get(operands, 0)));
        bool artifacts_follow = text_equal(value_get_text(list_get(spec->names, 1)), "ARTIFACTS");
        bool is_short =
            operand_count < spec->min_count && !get_default_directory(spec, operand_count);
        if (artifacts_follow ? is_short : is_short || !is_directory)
            list_insert(operands, 0, value_string(scenario));
    }
    for (const char *directory = nullptr;
         (directory = get_default_directory(spec, value_get_count(operands)));)
        list_add(operands, value_string(directory));
}

[[nodiscard]] static int complete_operands(const struct command *command, struct value *operands,
                                           struct error *err)
{
    struct operand_spec spec = parse_operand_spec(command->operands);
    autovalue struct value *names = spec.names;
    apply_operand_defaults(operands, &spec);
    size_t count = value_get_count(operands);
    if (count < spec.min_count)
        usage_error(err, "%s needs %s", command->name, value_get_text(list_get(names, count)));
    else if (count > spec.max_count)
        usage_error(err, "%s does not expect '%s'", command->name,
                    value_get_text(list_get(operands, spec.max_count)));
    else
        return 0;
    return error_hint(err, "usage: e2c %s %s", command->name, command->operands ?: "");
}

int command_line_parse(struct command_line *arguments, int argc, char *const *argv,
                       struct error *err)
{
    *arguments = (struct command_line){.flags = value_map(),
                                       .operands = value_list(),
                                       .trailing = value_list(),
                                       .argv = LIST(value_string("e2c"))};
    for (int i = 1; i < argc; i++)
        list_add(arguments->argv, value_string(argv[i]));
    struct argument_parser parser = {arguments, argv + (argc > 0)};
    while (*parser.next) {
        if (parse_word(&parser, err) < 0)
            return -1;
    }
    const struct command *command = arguments->command;
    if (!command || map_get(arguments->flags, "help") || map_get(arguments->flags, "version"))
        return 0;
    autofree const struct flag **flags = collect_flags(command, global_flags);
    for (size_t i = 0; flags[i]; i++) {
        if (apply_flag_default(arguments->flags, flags[i], err) < 0)
            return -1;
    }
    return complete_operands(command, arguments->operands, err);
}

void command_line_clear(struct command_line *arguments)
{
    value_unref(arguments->flags);
    value_unref(arguments->operands);
    value_unref(arguments->trailing);
    value_unref(arguments->argv);
    *arguments = (struct command_line){0};
}

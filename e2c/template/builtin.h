/* Filters, tests, global functions and methods: tables of them, and how they are called. */
#pragma once

#include "render.h"

enum { MAX_PARAMETERS = 12 };

/* The conversion applied to the input before a builtin runs. Only INPUT_RAW may be undefined. */
enum input_conversion {
    INPUT_RAW,
    INPUT_ANY,
    INPUT_DATA,   /* resolved with render_resolve() */
    INPUT_TEXT,   /* a string; other values are converted to text */
    INPUT_STRING, /* a string; other values are an error */
    INPUT_NUMBER,
    INPUT_ITEMS, /* a list: strings and maps are iterated */
    INPUT_MAP,
};

struct builtin_call_args {
    struct render *render;
    const struct builtin *builtin;
    int variant;
    struct value *input;
    struct value *arg[MAX_PARAMETERS]; /* NULL if not passed */
    struct value *varargs;             /* a list, with "*" */
    struct value *options;             /* a map, with "**" */
};

/* `parameters` is a space-separated list of names. A name may be followed by `!` (required) and by
 * one type: `#` integer, `$` string, `@` as INPUT_ITEMS, `%` as INPUT_TEXT, `~` as INPUT_RAW. The
 * default is INPUT_ANY. With `#` or `$`, None counts as not passed.
 *
 * "*" collects the remaining positional arguments, and later parameters are keyword-only. "**"
 * collects the remaining keyword arguments. Collected arguments are as INPUT_RAW.
 *
 * A table ends with an entry whose name is NULL. */
struct builtin {
    const char *name;
    struct value *(*run)(struct builtin_call_args *call);
    enum input_conversion input;
    const char *parameters;
    int variant; /* for a function that implements several names */
};

enum builtin_family { FAMILY_FILTER, FAMILY_TEST, FAMILY_FUNCTION };

/* Also accepts "ansible.builtin.NAME". Returns NULL for an unknown name. */
const struct builtin *builtin_find(enum builtin_family family, const char *name);
/* Fills `err`; returns -1. */
int builtin_report_unknown(enum builtin_family family, const char *name, struct error *err);
const struct builtin *builtin_find_in_table(const struct builtin *table, const char *name);

const struct builtin *method_find(const struct value *owner, const char *name);
bool method_mutates(const char *name);

[[nodiscard]] struct value *builtin_call(struct render *render, const struct builtin *builtin,
                                         const struct value *input,
                                         const struct call_arguments *arguments);

/* Sets an error prefixed with the builtin's name, and returns NULL. */
PRINTF_LIKE(2) struct value *call_fail(struct builtin_call_args *call, const char *format, ...);

static inline const char *get_text_or_default(const struct value *value, const char *fallback)
{
    return value_is(value, VALUE_STRING) ? value->string.text : fallback;
}

static inline bool is_not_none(const struct value *value)
{
    return value && value->type != VALUE_NULL;
}

/* Whether `builtin`, which may be NULL, queries the controller through TEMPLATE_PATH_LOOKUP. */
bool builtin_queries_controller(const struct builtin *builtin);

extern const struct builtin text_filters[], regex_filters[], number_filters[], list_filters[],
    selection_filters[], combination_filters[], map_filters[], encoding_filters[], path_filters[],
    random_filters[], date_filters[], logic_filters[];
extern const struct builtin value_tests[], regex_tests[], path_tests[], version_tests[];
extern const struct builtin global_functions[], date_functions[];
extern const struct builtin string_methods[], list_methods[], map_methods[], number_methods[];

/* Builtins that appear in more than one table. */
enum string_side { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 };
enum letter_case { CASE_LOWER, CASE_UPPER, CASE_CAPITAL, CASE_TITLE, CASE_WORDS, CASE_SWAP };
[[nodiscard]] struct value *string_strip(struct builtin_call_args *call); /* variant: enum side */
[[nodiscard]] struct value *
string_recase(struct builtin_call_args *call); /* variant: enum letter_case */
[[nodiscard]] struct value *
string_pad(struct builtin_call_args *call);                 /* variant: the side to pad */
struct value *string_split(struct builtin_call_args *call); /* variant: the side to start from */
[[nodiscard]] struct value *string_replace(struct builtin_call_args *call);
[[nodiscard]] struct value *
string_is_cased(struct builtin_call_args *call); /* variant: enum letter_case */
[[nodiscard]] struct value *map_items(struct builtin_call_args *call);

NEVER_NULL struct value *string_convert_case(const struct value *string, enum letter_case expected);
[[nodiscard]] struct value *render_split_lines(struct render *render, const struct value *string,
                                               bool keep_ends);
[[nodiscard]] struct value *render_join(struct render *render, const struct value *items,
                                        const struct value *separator);

/* Returns the attribute `path` of each of `items`. `fallback`, if not NULL, replaces an undefined
 * one. */
[[nodiscard]] struct value *render_get_attributes(struct render *render, const struct value *items,
                                                  const struct value *path,
                                                  const struct value *fallback);

/* Returns the `items` that are in `others` if `shared`, otherwise those that are not. */
[[nodiscard]] struct value *render_filter_membership(struct render *render,
                                                     const struct value *items,
                                                     const struct value *others, bool shared);

/* Returns the keys that sort, min, unique, etc. compare: each item's `path`, in lower case unless
 * `case_sensitive`. */
[[nodiscard]] struct value *render_sort_keys(struct render *render, const struct value *items,
                                             const struct value *path, bool case_sensitive);

/* Python's dict(source, **named); either may be NULL. */
[[nodiscard]] struct value *render_dict(struct render *render, const struct value *source,
                                        const struct value *keywords);

/* Python's urlsplit(), as a map. */
[[nodiscard]] struct value *render_split_url(struct render *render, const struct value *url);

/* Decodes pairs of hexadecimal digits, optionally separated by dashes, up to the first other
 * character. */
void hex_add_decoded(struct buffer *out, const char *hex);

/* Python's float(), for a number or a string. */
[[nodiscard]] bool number_read(const struct value *value, double *real);

/* Internals shared by the lookup implementations. */
#pragma once

#include "lookups.h"

enum { MAX_LOOKUP_BYTES = 64 << 20, MAX_LOOKUP_RESULTS = 1000000 };

struct lookup_call {
    const struct value *terms;
    const struct value *options;
    const struct template_scope *scope;
    const struct value *directories;
    struct value *results; /* a list to add to */
    struct source_location
        location; /* for the access policy; empty if the template engine locates errors */
    bool *has_read_private_file; /* set by the lookup */
};

/* A lookup has exactly one of the two functions. A table is terminated by an entry without a
 * name. */
struct lookup {
    const char *name;
    int (*each_text)(const struct lookup_call *call, const char *term, struct error *err);
    int (*run)(const struct lookup_call *call, struct error *err);
    const char *options; /* accepted option names, separated by spaces; or NULL */
};

extern const struct lookup data_lookups[], file_lookups[], system_lookups[];

/* Returns a copy of the options plus the `key=value` words of `term`, and appends its other words
 * to `words`. */
[[nodiscard]] struct value *lookup_parse_inline_options(const struct lookup_call *call,
                                                        const char *term, struct value *words,
                                                        struct error *err);

/* Fails if `options` has a key that is not in the space-separated `option_names`. */
[[nodiscard]] int lookup_check_options(const struct value *options, const char *option_names,
                                       struct error *err);

/* Returns the boolean option `name`, which may be written as text, as in `skip=yes`. */
bool lookup_get_flag(const struct value *options, const char *name, bool fallback);

/* Returns the path of the existing file `name`, trying `subdirectory` of each search directory and
 * then the directory itself. Fails with ENOENT. */
[[nodiscard]] char *lookup_find_file(const struct lookup_call *call, const char *subdirectory,
                                     const char *name, struct error *err);

/* Appends the regular files that match `pattern` to `list`, sorted. */
[[nodiscard]] int lookup_add_matching_files(struct value *list, const char *pattern,
                                            struct error *err);

/* Appends each line of `text` to `list`, without its terminator. */
void lookup_add_lines(struct value *list, const struct buffer *text);

/* Redacts secrets from the files that are copied into results and archives. */
#pragma once

#include "e2c/base/secret.h"

/* The span of a secret in a text. */
struct redaction {
    size_t start, end;
    const char *name;  /* borrowed */
    const char *path;  /* its key path, if it is an entire YAML or JSON value; borrowed */
    bool is_commented; /* in a comment, so a rerun does not need it */
    bool is_by_value;  /* a known value that occurs without a key or option before it */
};

struct redactions {
    struct redaction *items;
    size_t count;
};

enum redact_mode {
    REDACT_INPUT,  /* by key, by format and by value */
    REDACT_RESULT, /* the same, but possible measurements are not masked */
    REDACT_VALUES, /* only registered distinctive values */
};

/* These append their matches to `redactions` and register them with base/secret.h.
 * find_under_keys() parses YAML and JSON. */
void find_under_keys(const char *file_name, const struct buffer *text, enum redact_mode redact_mode,
                     struct redactions *redactions);
void find_by_format(const struct buffer *text, enum secret_syntax syntax,
                    enum redact_mode redact_mode, struct redactions *redactions);
void find_by_value(const struct buffer *text, enum secret_scope scope,
                   struct redactions *redactions);

/* Sorts by start offset, then by descending length. */
void redactions_sort(struct redactions *redactions);

/* Returns whether find_under_keys() would parse a file with this name and size. */
bool may_have_keys(const char *file_name, uint64_t size);

/* Registers the secrets in the file at `path`, so that they are also masked in other files. Never
 * fails. */
void redact_register_file(const char *file_name, const char *path, uint64_t size);

enum redact_result {
    REDACT_CLEAN,
    REDACT_MASKED,
    REDACT_WITHHELD, /* a key or credentials file, or a binary file that contains a secret */
};

/* Masks `content` in place. `locations` is NULL, or the list of {name, offset, [path]} of its
 * masks, which is updated. For UTF-16 text, offsets refer to the UTF-8 form. */
enum redact_result redact_content(const char *file_name, struct buffer *content,
                                  enum redact_mode redact_mode, struct value *locations);

/* The prefix of the lines of events.jsonl that contain measurements. */
#define VALUES_EVENT_PREFIX "{\"event\": \"task_values\""

/* Larger files are not loaded into memory, and are therefore not masked. */
enum { MAX_REDACTED_BYTES = 256 << 20 };

/* Detection of secrets, and the process-wide registry used to mask them in all output. */
#pragma once

#include "e2c/base/value.h"

#define SECRET_MASK "(hidden)"

/* Classification by name and value: secret_names.c */

/* Returns whether `value` is a secret given that its key, variable or option is called `name`, such
 * as registry_password or HF_TOKEN. False for a template, although its rendered value may be a
 * secret. */
bool secret_is_named(const char *name, const char *value);

/* Returns whether `name` alone suggests a secret. */
bool secret_name_suggests(const char *name);

/* Returns whether every literal value under `name` is a secret, regardless of length. */
bool secret_name_is_certain(const char *name);

/* Returns the name that classifies the map entry `key`: the map's name `outer` if it names a
 * collection of secrets, such as api_keys, otherwise `key`. List items always use the list's name.
 * `outer` may be NULL. */
const char *secret_get_member_name(const char *outer, const char *key);

/* Returns false for short numbers and plain words. They also occur in ordinary output, so they are
 * not masked in logs. */
bool secret_is_distinctive(const char *value);

/* Returns whether `path` is a conventional name for a credentials file, such as .netrc. */
bool is_credentials_file(const char *path);

/* Returns whether the mode or the resolved `path` of a file suggests that it is private. Intended
 * for files outside the scenario and artifacts directories. */
bool path_looks_private(const char *path);

/* The registry: secret.c */

/* Each scope includes those before it. */
enum secret_scope {
    SECRET_DISTINCTIVE, /* masked wherever they occur */
    SECRET_KNOWN,       /* also short secrets, as entire words; an archive must not contain them */
    SECRET_PRIVATE,     /* also any other text from no_log tasks and private files */
};

/* Registers `value`, and returns the name under which it can be supplied again, borrowed: `name`,
 * with a numeric suffix if two secrets from files would share it. */
const char *secret_add(const char *name, const char *value, bool is_from_file);

/* Registers `value` in SECRET_PRIVATE only. */
void secret_add_private(const char *value);

/* Calls `listener` for each registered value, now and when one is added. `name` is NULL for a
 * private value. There is one listener; NULL removes it. */
typedef void secret_listener(const char *name, const char *value);
void secret_set_listener(secret_listener *listener);

bool secret_has_distinctive(void); /* whether a distinctive secret is registered */
bool secret_is_known(const char *value);
size_t secret_count_known(void);

struct secret_span {
    size_t start, end;
    const char *name; /* borrowed */
};

/* Stores in `*spans` the occurrences in `bytes` of the secrets of `scope`, sorted by start offset
 * and possibly overlapping. Returns their count. */
size_t secret_find(const char *bytes, size_t length, enum secret_scope scope,
                   struct secret_span **spans);

/* Returns `bytes` as a string value, with the secrets of `scope` masked. */
NEVER_NULL struct value *secret_mask_bytes(const char *bytes, size_t length,
                                           enum secret_scope scope);

/* Masks one chunk of a stream into `out`. A suffix that may start a secret stays in `pending` until
 * the next call. Pass NULL for `bytes` at the end of the stream. */
void secret_mask_chunk(struct buffer *pending, const char *bytes, size_t length,
                       struct buffer *out);

/* Detection of common credential formats: secret_forms.c */

/* Determines whether an unquoted word is a literal. */
enum secret_syntax {
    SYNTAX_TEXT,   /* logs and prose */
    SYNTAX_SHELL,  /* scripts, workflows and task arguments */
    SYNTAX_CONFIG, /* .env, INI, TOML and similar */
    SYNTAX_CODE,   /* only string literals hold credentials */
    SYNTAX_PGPASS,
    SYNTAX_BINARY,
};

/* Detects the syntax from the file name in `path` and the first `bytes` of the file. */
enum secret_syntax secret_detect_syntax(const char *path, const char *bytes, size_t length);

/* Finds credentials in URLs, command options, HTTP headers and assignments, as well as private keys
 * and tokens with a known prefix. Registers nothing. Stores sorted, non-overlapping `*spans` and
 * returns their count. */
size_t secret_find_credentials(const char *bytes, size_t length, enum secret_syntax syntax,
                               struct secret_span **spans);

/* Registering and masking the secrets in values: secret_values.c */

/* Registers the string `value` if secret_is_named(name, value). Recurses into lists and maps.
 * `name` may be NULL. */
void secret_register_value(const char *name, const struct value *value);

/* Registers the matches of secret_find_credentials(), and returns their count. */
size_t secret_register_credentials(const char *bytes, size_t length, enum secret_syntax syntax);

/* For the result of a no_log task or the content of a private file: registers every string in
 * `value` as private, and those that may be credentials as secrets called `name`. */
void secret_register_private(const char *name, const struct value *value);

/* Returns a copy of `value` with the distinctive secrets in its strings masked, or NULL for
 * NULL. */
struct value *secret_mask_value(const struct value *value);

/* Like secret_mask_value(), for a task's rendered arguments, title and loop labels. These contain
 * no measurements, so all of SECRET_PRIVATE is masked. Also registers the credentials in them. */
struct value *secret_mask_arguments(const struct value *arguments);

/* Registers the secrets in `words`, a command line or a list of NAME=VALUE, and returns a copy with
 * all secrets masked. */
struct value *secret_mask_words(const struct value *words);

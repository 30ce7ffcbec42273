/* Diagnostics about a user's files. Checks append to the list and continue, so that one pass
 * reports every mistake. */
#pragma once

#include "e2c/base/error.h"

enum severity {
    SEVERITY_NOTE,
    SEVERITY_WARNING,
    SEVERITY_RISK, /* shown as a warning; deploying on a testbed then needs --force */
    SEVERITY_ERROR,
};

struct diagnostic {
    enum severity severity;
    enum error_kind kind;
    struct source_location location;
    char *message;
    char *hint;
};

struct diagnostics {
    struct diagnostic *items;
    size_t count;
};

PRINTF_LIKE(4)
void diagnose(struct diagnostics *list, enum severity severity, struct source_location location,
              const char *format, ...);

/* Sets the kind of the last diagnostic. */
void diagnose_set_kind(struct diagnostics *list, enum error_kind kind);

/* Sets the hint of the last diagnostic. */
PRINTF_LIKE(2) void diagnose_hint(struct diagnostics *list, const char *format, ...);

/* If `word` resembles one of `known`, sets a "did you mean ...?" hint on the last diagnostic and
 * returns true. */
bool diagnose_misspelling(struct diagnostics *list, const char *word, const char *const *known);

/* Appends the message, hint, kind and location of `err`, with `severity`. */
void diagnostics_add_error(struct diagnostics *list, enum severity severity,
                           const struct error *err);

/* Adds `err` as an error and clears it. */
void diagnose_error(struct diagnostics *list, struct error *err);

/* Fills `err` from `diagnostic`. Returns -1. */
int diagnostic_to_error(const struct diagnostic *diagnostic, struct error *err);

/* Emits `diagnostic` as one message event. */
void diagnostic_emit(const struct diagnostic *diagnostic);

size_t diagnostics_count(const struct diagnostics *list, enum severity severity);

/* Emits each distinct diagnostic as a message event, in file order. Similar ones are folded. */
void diagnostics_emit(const struct diagnostics *list);

void diagnostics_clear(struct diagnostics *list);
#define autodiagnostics [[gnu::cleanup(diagnostics_clear)]]

/* Scans the content of an archive for secrets. Files of any size are streamed. */
#pragma once

#include "e2c/record/provenance/redact.h"

/* A reason not to publish a file. */
struct scan_finding {
    char *member;  /* the path within a nested archive, or NULL */
    uint64_t line; /* 1-based; 0 if the finding applies to the entire file */
    char *reason;  /* never the secret's value */
};

struct scan {
    const char *name; /* path in the archive */
    enum redact_mode redact_mode;
    const struct value *accepted_secrets; /* names of the secrets that are not reported */

    /* At most MAX_FILE_FINDINGS, plus one that stands for the remainder. */
    struct scan_finding *findings;
    size_t finding_count;
    char *sha256;
    uint64_t size;
    bool is_container; /* compressed, or an archive */
};

enum { MAX_FILE_FINDINGS = 100 };

/* Reads `fd` to end of file, and sets the findings, `sha256`, `size` and `is_container` of `scan`.
 * Undecodable content is a finding; only a read error on `fd` fails. */
[[nodiscard]] int scan_file(struct scan *scan, int fd, struct error *err);

/* Adds a finding if `text` contains a secret. `subject` describes `text`, as in "its name". */
void scan_name(struct scan *scan, const char *text, const char *subject);

PRINTF_LIKE(4)
void scan_add_finding(struct scan *scan, const char *member, uint64_t line, const char *format,
                      ...);

void scan_clear(struct scan *scan);
#define autoscan [[gnu::cleanup(scan_clear)]]

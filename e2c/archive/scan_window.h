/* Searches a stream through a sliding window, and counts its lines. */
#pragma once

#include "scan.h"

struct scan_window {
    struct scan *scan;
    const char *member; /* as in struct scan_finding */
    enum redact_mode redact_mode;

    struct scan *report; /* receives the findings instead of `scan`; may be NULL */

    struct buffer bytes;
    size_t searched_length; /* prefix of `bytes` that is already searched and serves as context */
    uint64_t line_count;    /* before `searched_length` */
    enum secret_syntax syntax;
    const char *encoding; /* set if the stream starts with a UTF-16 byte order mark */
    bool has_started;
    char *last_reason; /* so that a line is reported once for each secret */
    uint64_t last_line;
};

/* Every `chunk` except the last must have an even length of at least 64 KiB. */
void scan_window_add(struct scan_window *window, const struct buffer *chunk, bool is_last);
void scan_window_clear(struct scan_window *window);

/* Returns the reason for a finding, or NULL if the user accepted that secret or it is already
 * masked. */
char *describe_redaction(const struct scan *scan, const char *text,
                         const struct redaction *redaction);

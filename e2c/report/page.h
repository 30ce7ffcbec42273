/* A page under construction. Its header is assembled last, so that any section can still add to the
 * verdict. */
#pragma once

#include "quantity.h"

#include "e2c/base/html.h"
#include "e2c/base/value.h"
#include "e2c/report/report.h"

enum severity_level { LEVEL_GOOD, LEVEL_NEUTRAL, LEVEL_WARNING, LEVEL_BAD };

struct page {
    const char *directory;
    bool is_unattended;     /* as for report_render() */
    const char *kind;       /* "Experiment", "Sweep", ... */
    struct label title;     /* the name of the scenario or command */
    struct buffer subtitle; /* markup, as are the other buffers */

    enum severity_level level;
    struct label headline;
    struct buffer explanation;
    struct value *warnings; /* maps each text to its occurrence count */
    struct buffer facts;

    struct buffer contents;
    struct buffer body;
};

void page_clear(struct page *page);
#define autopage [[gnu::cleanup(page_clear)]]

/* Appends the complete HTML document to `out`. */
void page_print(const struct page *page, struct buffer *out);

void page_set_verdict(struct page *page, enum severity_level level, const char *headline);
PRINTF_LIKE(2) void page_explain(struct page *page, const char *format, ...);

/* Adds a warning about the reliability of the results, displayed below the headline. */
PRINTF_LIKE(2) void page_warn(struct page *page, const char *format, ...);
void page_warn_unreadable(struct page *page, const char *name, const struct error *err);

/* Adds a key figure to the header. `detail` may be NULL. */
void page_add_fact(struct page *page, const char *name, const char *figure, const char *detail);

/* Returns whether the page has reached the size at which further charts are omitted. */
bool page_is_full(const struct page *page);

void page_begin_section(struct page *page, const char *id, const char *title);
PRINTF_LIKE(2) void page_add_note(struct page *page, const char *format, ...);

/* Reads the file `name` of the page's directory as JSON or YAML, by its extension. Returns NULL if
 * it is absent, or, after adding a warning, if it is damaged or its format exceeds
 * `newest_format`. */
struct value *page_read_document(struct page *page, const char *name, int newest_format);

/* The same for a YAML file, but parses only the first entry of the top-level block map `key`. */
struct value *page_read_abridged_document(struct page *page, const char *name, int newest_format,
                                          const char *key);

/* `columns` is NULL-terminated. A name that starts with '>' heads a numeric column. */
void table_begin(struct buffer *out, const char *const *columns);
void table_begin_row(struct buffer *out);
void table_add_text(struct buffer *out, const char *text);
void table_add_number(struct buffer *out, const char *text);
void table_add_status(struct buffer *out, const char *status);
void table_end(struct buffer *out, size_t rows_left_out);

/* Appends `text`, escaped and truncated to 1,000 bytes. NULL appends nothing. */
void add_truncated(struct buffer *out, const char *text);

/* Appends a row of a <dl>, unless `text` is NULL or empty. */
void add_definition(struct buffer *out, const char *term, const char *text);

/* Appends the last 4 KiB of `text` as a preformatted block. */
void add_output(struct buffer *out, const char *caption, const char *text, size_t length);

NEVER_NULL char *format_command_line(const struct value *words);
enum severity_level get_status_level(const char *status);
const char *get_level_class(enum severity_level level);

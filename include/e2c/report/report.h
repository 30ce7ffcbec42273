/* report.html; see docs/report.md. It depends only on a directory's files, so the output is
 * identical for any time, path, time zone and locale. */
#pragma once

#include "e2c/base/buffer.h"
#include "e2c/base/error.h"

/* The prefix of a report, which distinguishes it from a user's file. */
#define PAGE_OPENING "<!DOCTYPE html>\n<!-- A report by e2c -->\n"

/* Returns DIRECTORY/report.html, or DIRECTORY/e2c-report.html if a task saved its own
 * report.html. */
NEVER_NULL char *report_get_path(const char *directory);

/* Returns whether `directory` belongs to a run, to `e2c monitor` or to a sweep. */
bool report_is_possible(const char *directory);

/* Appends the report of `directory` to `out`. Fails with STATUS_USAGE unless report_is_possible().
 * An unreadable part is reported in the page and is not an error. `is_unattended` means that no
 * command is using the directory, which its files cannot show; a run with the status `running` was
 * then killed. */
[[nodiscard]] int report_render(const char *directory, bool is_unattended, struct buffer *out,
                                struct error *err);

/* Writes `page` atomically to report_get_path(). */
[[nodiscard]] int report_save(const char *directory, const struct buffer *page, struct error *err);

/* Calls report_render() and report_save(). */
[[nodiscard]] int report_write(const char *directory, struct error *err);

/* Like report_write(), but only warns on failure, since a run's outcome does not depend on its
 * report. */
void report_write_or_warn(const char *directory);

/* Removes the report of a directory that is about to change, so that SIGKILL cannot leave an
 * outdated verdict. */
void report_discard(const char *directory);

/* The three kinds of report, and the sections that they share. */
#pragma once

#include "page.h"

[[nodiscard]] int make_run_page(struct page *page, struct error *err);
[[nodiscard]] int make_command_page(struct page *page, struct error *err);
[[nodiscard]] int make_sweep_page(struct page *page, struct error *err);

/* `document` is run.json or sweep.json. */
void set_page_title(struct page *page, const struct value *document);
void add_provenance_section(struct page *page, const struct value *document);

/* Marks the page so that stubbed results cannot be mistaken for real ones. `stubs` lists the
 * stubbed programs. */
void mark_as_stubbed(struct page *page, const struct value *stubs);

void add_results_section(struct page *page, const struct value *run);
struct label format_result_label(const struct value *item); /* its name and configuration */

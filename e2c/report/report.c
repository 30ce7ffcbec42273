#include "e2c/report/report.h"

#include "pages.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const struct report_kind {
    const char *document, *name;
    int (*make)(struct page *page, struct error *err);
} kinds[] = {
    {"sweep.json", "Sweep", make_sweep_page},
    {"run.json", "Experiment", make_run_page},
    {"summary.json", "Monitored command", make_command_page},
};

void mark_as_stubbed(struct page *page, const struct value *stubs)
{
    autofree char *names = text_join(stubs, ", ");
    if (page->level < LEVEL_WARNING)
        page->level = LEVEL_WARNING;
    page->headline = label_printf("Stubbed run. %s", page->headline.text);
    page_explain(page, "Stubs ran instead of %s, so these are not real results.",
                 *names ? names : "some programs");
}

void set_page_title(struct page *page, const struct value *document)
{
    page->title =
        label_printf("%s", path_get_basename(map_get_text(document, "scenario") ?: page->kind));
    html_printf(&page->subtitle, "%s · e2c %s",
                label_date(map_get_float(document, "started", 0)).text,
                map_get_text(document, "e2c_version"));
}

static const struct report_kind *find_kind(const char *directory)
{
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        autofree char *path = path_join(directory, kinds[i].document);
        if (path_exists(path))
            return &kinds[i];
    }
    return nullptr;
}

char *report_get_path(const char *directory)
{
    autofree char *default_path = path_join(directory, "report.html");
    autoclose int fd = open(default_path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    char start[sizeof PAGE_OPENING - 1];
    bool is_ours = fd >= 0 && read_all(fd, start, sizeof start) == sizeof start &&
                   memcmp(start, PAGE_OPENING, sizeof start) == 0;
    return is_ours || !path_exists(default_path) ? STEAL(default_path)
                                                 : path_join(directory, "e2c-report.html");
}

bool report_is_possible(const char *directory)
{
    return find_kind(directory) != nullptr;
}

int report_render(const char *directory, bool is_unattended, struct buffer *out, struct error *err)
{
    const struct report_kind *kind = find_kind(directory);
    if (!kind) {
        error_set(err, "%s contains no run, monitored command or sweep", directory);
        return error_status(err, STATUS_USAGE);
    }
    autopage struct page page = {
        .directory = directory, .is_unattended = is_unattended, .kind = kind->name};
    if (kind->make(&page, err) < 0)
        return error_status(err, STATUS_USAGE);
    page_print(&page, out);
    return 0;
}

/* Unlike file_replace(), does not fsync, since a report can be regenerated. */
int report_save(const char *directory, const struct buffer *page, struct error *err)
{
    autofree char *path = report_get_path(directory);
    autofree char *suffix = text_random_hex(8);
    autofree char *temporary = xasprintf("%s.%s.tmp", path, suffix);
    if (file_write(temporary, page->data, page->length, err) == 0 && rename(temporary, path) == 0)
        return 0;
    error_errno(err, "cannot write %s", path);
    unlink(temporary);
    return -1;
}

int report_write(const char *directory, struct error *err)
{
    autobuffer struct buffer page = {0};
    return report_render(directory, false, &page, err) < 0 ? -1
                                                           : report_save(directory, &page, err);
}

void report_write_or_warn(const char *directory)
{
    autoerror struct error err = {0};
    if (report_write(directory, &err) < 0)
        event_warning("there is no report: %s", err.message);
}

void report_discard(const char *directory)
{
    autofree char *path = report_get_path(directory);
    unlink(path);
}

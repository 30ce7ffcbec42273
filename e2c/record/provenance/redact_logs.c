/* Masks the secrets that were logged before they were registered; all others are masked when
 * written. Fetched files and measurements are never changed. */
#include "e2c/record/provenance/listing.h"
#include "e2c/record/provenance/redact.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/record/recorder.h"

#include <fnmatch.h>
#include <string.h>

static bool is_log(const char *name)
{
    static const char logs[] = "@(events.jsonl|e2clab.log|e2clab.err|workflow-validate.out|"
                               "layers_services-validate.yaml)";
    /* A first-level subdirectory belongs to a configuration. */
    static const char *const outputs[] = {"tasks/+([0-9])-*/*.std@(out|err)",
                                          "*/tasks/+([0-9])-*/*.std@(out|err)",
                                          "*/workflow-validate.out"};
    for (size_t i = 0; i < ARRAY_LEN(outputs); i++) {
        if (fnmatch(outputs[i], name, FNM_EXTMATCH | FNM_PATHNAME) == 0)
            return true;
    }
    return fnmatch(logs, name, FNM_EXTMATCH) == 0;
}

/* A task_values event holds measurements, from which results.csv is rebuilt. */
static struct value *mask_events(const struct buffer *content)
{
    struct buffer masked = {0};
    for (const char *line = content->data, *end; *line; line = end) {
        end = strchrnul(line, '\n');
        end += *end == '\n';
        autovalue struct value *text =
            text_starts_with(line, VALUES_EVENT_PREFIX)
                ? value_bytes(line, (size_t)(end - line))
                : secret_mask_bytes(line, (size_t)(end - line), SECRET_DISTINCTIVE);
        buffer_add(&masked, text->string.text, text->string.length);
    }
    return value_from_buffer(&masked);
}

/* Returns 1 if it changed the file. An unreadable file is skipped; `archive` scans it again. */
[[nodiscard]] static int redact_log(const struct listing_entry *item, struct error *err)
{
    autobuffer struct buffer content = {0};
    autoerror struct error ignored = {0};
    autofree struct secret_span *spans = nullptr;
    if (item->status.st_size > MAX_REDACTED_BYTES ||
        file_read(item->path, MAX_REDACTED_BYTES, &content, &ignored) < 0 ||
        secret_find(content.data, content.length, SECRET_DISTINCTIVE, &spans) == 0)
        return 0;
    autovalue struct value *masked =
        text_equal(item->name, "events.jsonl")
            ? mask_events(&content)
            : secret_mask_bytes(content.data, content.length, SECRET_DISTINCTIVE);
    if (masked->string.length == content.length &&
        memcmp(masked->string.text, content.data, content.length) == 0)
        return 0;
    autofree char *name = escape_file_name(item->name);
    if (file_replace(item->path, masked->string.text, masked->string.length, err) < 0)
        return error_wrap(err, "a secret is left in %s", name);
    chmod(item->path, item->status.st_mode & 0777);
    event_note("masked a secret in %s", name);
    return 1;
}

int result_redact_logs(const char *directory, report_updater *write_report, struct error *err)
{
    autolisting struct listing listing = {0};
    if (!secret_has_distinctive())
        return 0;
    if (listing_create(&listing, directory, (struct listing_rules){0}, err) < 0)
        return -1;
    bool has_changed = false;
    for (size_t i = 0; i < listing.count; i++) {
        const struct listing_entry *item = &listing.items[i];
        int result =
            S_ISREG(item->status.st_mode) && is_log(item->name) ? redact_log(item, err) : 0;
        if (result < 0)
            return -1;
        has_changed |= result > 0;
    }
    if (has_changed) /* the report may contain an escaped or truncated secret */
        write_report(directory);
    return 0;
}

#include "review.h"

#include "e2c/record/provenance/listing.h"
#include "e2c/record/provenance/long_path.h"

#include "e2c/base/collections.h"
#include "e2c/base/files.h"
#include "e2c/base/paths.h"
#include "e2c/base/text.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_LISTED_FILES = 50, MAX_LISTED_FINDINGS = 5 };

/* Returns `name` masked and escaped for messages. */
static char *format_name(const char *name)
{
    autovalue struct value *masked = secret_mask_bytes(name, strlen(name), SECRET_DISTINCTIVE);
    return escape_file_name(value_get_text(masked));
}

static bool matches_pattern(const char *pattern, const char *name)
{
    autofree char *normalized = path_normalize(pattern);
    autofree char *formatted = format_name(name);
    return path_strip_prefix(name, normalized) || path_strip_prefix(formatted, normalized) ||
           fnmatch(normalized, name, FNM_LEADING_DIR) == 0 ||
           fnmatch(normalized, formatted, FNM_LEADING_DIR) == 0;
}

bool review_is_excluded(struct bundle *bundle, const char *name)
{
    bool is_excluded = false;
    LIST_EACH (pattern, bundle->options->excluded) {
        if (!matches_pattern(value_get_text(pattern), name))
            continue;
        map_put(bundle->matched_patterns, value_ref(pattern), value_null());
        is_excluded = true;
    }
    return is_excluded;
}

/* An --accept pattern is PATH or PATH:LINE. */
static bool is_accepted(const struct bundle *bundle, const char *name, uint64_t line)
{
    autofree char *suffix = xasprintf(":%ju", (uintmax_t)line);
    LIST_EACH (pattern, bundle->options->accepted) {
        autofree char *path = xstrdup(value_get_text(pattern));
        if (line > 0 && text_ends_with(path, suffix))
            *strrchr(path, ':') = '\0';
        if (matches_pattern(path, name))
            return true;
    }
    return false;
}

void review_add_rejections(struct bundle *bundle, const struct scan *scan)
{
    if (scan->finding_count == 0)
        return;
    autofree char *name = format_name(scan->name);
    for (size_t i = 0; i < scan->finding_count; i++) {
        const struct scan_finding *finding = &scan->findings[i];
        if (is_accepted(bundle, scan->name, finding->member ? 0 : finding->line))
            continue;
        autofree char *member = finding->member ? format_name(finding->member) : nullptr;
        autofree char *reason = escape_file_name(finding->reason);
        struct buffer text = {0};
        buffer_printf(&text, "%s%s%s", name, member ? ", in " : "", member ?: "");
        if (finding->line > 0)
            buffer_printf(&text, ":%ju", (uintmax_t)finding->line);
        buffer_printf(&text, ": %s", reason);
        list_add(map_ensure_list(bundle->rejections, name), value_from_buffer(&text));
    }
}

void review_name(struct bundle *bundle, const char *name, const char *link_target)
{
    autoscan struct scan scan = {name, .accepted_secrets = bundle->options->accepted_secrets};
    scan_name(&scan, path_get_basename(name), "its name");
    if (link_target)
        scan_name(&scan, link_target, "its target");
    review_add_rejections(bundle, &scan);
}

[[nodiscard]] static int scan_content(struct scan *scan, const struct buffer *content,
                                      struct error *err)
{
    autoclose int fd = memfd_create("masked", MFD_CLOEXEC);
    if (fd < 0 || write_all(fd, content->data, content->length) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return error_errno(err, "cannot scan the masked copy of %s", scan->name);
    return scan_file(scan, fd, err);
}

/* Any field of a table may be a measurement. */
static bool may_be_masked(const struct scan *scan)
{
    return scan->size <= MAX_REDACTED_BYTES && !scan->is_container &&
           (scan->redact_mode == REDACT_INPUT ||
            fnmatch("*.@(csv|tsv|dat)", scan->name, FNM_EXTMATCH | FNM_CASEFOLD) != 0);
}

char *review_file(struct bundle *bundle, struct member *member, const char *path,
                  enum redact_mode redact_mode, struct value *locations, struct error *err)
{
    autoalias struct path_alias alias = path_alias_open(path);
    autoscan struct scan scan = {member->name, redact_mode, bundle->options->accepted_secrets};
    autoclose int fd = open(alias.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (scan_file(&scan, fd, err) < 0) {
        error_wrap(err, "cannot read %s", path);
        return nullptr;
    }
    autofree char *original_sha256 = xstrdup(scan.sha256);
    autobuffer struct buffer content = {0};
    bool is_maskable = scan.finding_count > 0 && may_be_masked(&scan);
    if (is_maskable && file_read(alias.path, MAX_REDACTED_BYTES, &content, err) < 0)
        return nullptr;
    if (is_maskable &&
        redact_content(member->name, &content, redact_mode, locations) == REDACT_MASKED) {
        /* Scan the masked content, since that is what is packed. */
        scan_clear(&scan);
        if (scan_content(&scan, &content, err) < 0)
            return nullptr;
        member->content = value_from_buffer(&content);
        list_add(bundle->masked_names, value_string(member->name));
    } else {
        member->source = xstrdup(path);
    }
    member->sha256 = STEAL(scan.sha256);
    member->size = scan.size;
    review_add_rejections(bundle, &scan);
    return STEAL(original_sha256);
}

int review_finish(const struct bundle *bundle, struct error *err)
{
    LIST_EACH (pattern, bundle->options->excluded) {
        if (map_find(bundle->matched_patterns, pattern))
            continue;
        error_set(err, "--exclude '%s' matches no file", value_get_text(pattern));
        error_hint(err, "paths begin with scenario/, artifacts/ or results/");
        return error_status(err, STATUS_USAGE);
    }
    size_t file_count = value_get_count(bundle->rejections);
    if (file_count == 0)
        return 0;
    autobuffer struct buffer lines = {0};
    size_t listed_count = 0;
    MAP_EACH (each, bundle->rejections) {
        if (listed_count++ == MAX_LISTED_FILES) {
            buffer_printf(&lines, "\n  and %zu more files", file_count - MAX_LISTED_FILES);
            break;
        }
        for (size_t i = 0; i < value_get_count(each->value) && i < MAX_LISTED_FINDINGS; i++)
            buffer_printf(&lines, "\n  %s", value_get_text(list_get(each->value, i)));
        if (value_get_count(each->value) > MAX_LISTED_FINDINGS)
            buffer_printf(&lines, "\n  %s: and more", value_get_text(each->key));
    }
    error_set(err,
              "nothing was packed: %zu file%s may hold secrets that cannot be masked safely:%s",
              file_count, file_count == 1 ? "" : "s", lines.data);
    return error_hint(
        err,
        "--exclude PATH leaves a file out; --accept PATH[:LINE] or "
        "--accept-secret NAME publishes what is listed. For 'PATH, in MEMBER', give PATH alone");
}

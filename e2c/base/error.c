#include "e2c/base/error.h"

#include <errno.h>
#include <string.h>

/* Formats before anything is freed: the arguments may point into the error being replaced. */
#define FORMAT_ARGUMENTS(format)                                                                   \
    ({                                                                                             \
        va_list args;                                                                              \
        va_start(args, format);                                                                    \
        char *formatted = xvasprintf(format, args);                                                \
        va_end(args);                                                                              \
        formatted;                                                                                 \
    })

static int replace_error(struct error *err, struct error replacement)
{
    error_clear(err);
    *err = replacement;
    err->status = STATUS_FAILED;
    return -1;
}

int error_set(struct error *err, const char *format, ...)
{
    return replace_error(err, (struct error){.message = FORMAT_ARGUMENTS(format)});
}

int error_errno(struct error *err, const char *format, ...)
{
    int code = errno;
    autofree char *context = FORMAT_ARGUMENTS(format);
    char *message = xasprintf("%s: %s", context, strerror(code));
    bool is_full = code == ENOSPC || code == EDQUOT || code == EFBIG;
    return replace_error(err, (struct error){.message = message,
                                             .kind = is_full ? ERROR_STORAGE : ERROR_UNCLASSIFIED,
                                             .code = code});
}

int error_at(struct error *err, struct source_location location, const char *format, ...)
{
    return replace_error(err,
                         (struct error){.message = FORMAT_ARGUMENTS(format), .location = location});
}

int error_wrap(struct error *err, const char *format, ...)
{
    autofree char *context = FORMAT_ARGUMENTS(format);
    autofree char *inner = err->message;
    err->message = xasprintf("%s: %s", context, inner ? inner : "failed");
    err->node_prefix_length = 0;
    return -1;
}

int error_wrap_node(struct error *err, const char *node_name)
{
    if (err->node_prefix_length == 0) {
        error_wrap(err, "%s", node_name);
        err->node_prefix_length = strlen(node_name) + strlen(": ");
    }
    return -1;
}

int error_hint(struct error *err, const char *format, ...)
{
    char *hint = FORMAT_ARGUMENTS(format);
    free(err->hint);
    err->hint = hint;
    return -1;
}

int error_locate(struct error *err, struct source_location location)
{
    if (!err->location.file)
        err->location = location;
    return -1;
}

int error_status(struct error *err, enum status status)
{
    err->status = status;
    return -1;
}

int error_set_kind(struct error *err, enum error_kind kind)
{
    err->kind = kind;
    return -1;
}

const char *error_kind_get_name(enum error_kind kind)
{
    static const char *const names[ERROR_KIND_COUNT] = {
        [ERROR_UNKNOWN_KEY] = "unknown_key",
        [ERROR_IGNORED_KEY] = "ignored_key",
        [ERROR_MISSING_SOURCE] = "missing_source",
        [ERROR_UNDEFINED_VARIABLE] = "undefined_variable",
        [ERROR_TEMPLATE_LIMIT] = "template_limit",
        [ERROR_TEMPLATE_MISUSE] = "template_misuse",
        [ERROR_ACCESS_DENIED] = "access_denied",
        [ERROR_STORAGE] = "storage",
        [ERROR_NAMESPACE_LIMIT] = "namespace_limit",
        [ERROR_TASK_FAILED] = "task_failed",
        [ERROR_EXIT_STATUS] = "exit_status",
        [ERROR_WORKING_DIRECTORY] = "working_directory",
        [ERROR_HTTP_STATUS] = "http_status",
        [ERROR_INVALID_REPLY] = "invalid_reply",
        [ERROR_CERTIFICATE] = "certificate",
        [ERROR_TOO_MANY_KEYS] = "too_many_keys",
        [ERROR_NO_RESOURCES] = "no_resources",
        [ERROR_START_UNAVAILABLE] = "start_unavailable",
        [ERROR_START_IN_PAST] = "start_in_past",
        [ERROR_ADMISSION_REFUSED] = "admission_refused",
        [ERROR_JOB_GONE] = "job_gone",
        [ERROR_TESTBED_BUSY] = "testbed_busy",
    };
    return names[kind];
}

const char *error_get_kind_name(const struct error *err)
{
    if (err->status == STATUS_INTERRUPTED)
        return "interrupted";
    if (err->kind == ERROR_TASK_FAILED && err->status == STATUS_TESTBED)
        return "node_lost";
    if (err->kind != ERROR_UNCLASSIFIED)
        return error_kind_get_name(err->kind);
    if (err->code == ETIMEDOUT)
        return "timeout";
    if (err->status == STATUS_USAGE)
        return "usage";
    return err->status == STATUS_TESTBED ? "testbed" : "failed";
}

enum error_kind error_kind_from_agent(long long sent_kind)
{
    return sent_kind == ERROR_WORKING_DIRECTORY ? ERROR_WORKING_DIRECTORY : ERROR_UNCLASSIFIED;
}

int error_copy(struct error *to, const struct error *from)
{
    struct error copy = *from;
    copy.message = xstrdup(from->message);
    copy.hint = xstrdup(from->hint);
    error_clear(to);
    *to = copy;
    return -1;
}

void error_clear(struct error *err)
{
    free(err->message);
    free(err->hint);
    *err = (struct error){0};
}

char *source_location_format(struct source_location location)
{
    if (!location.file || location.line == 0)
        return xstrdup(location.file);
    if (location.column == 0)
        return xasprintf("%s:%d", location.file, location.line);
    return xasprintf("%s:%d:%d", location.file, location.line, location.column);
}

/* The error convention: a function that can fail takes `struct error *err` last, and returns -1 or
 * NULL after filling it. Callers add context on the way up; the top prints it once.
 *
 *     autoerror struct error err = {0};
 *     if (file_write(path, text, length, &err) < 0) ...
 *
 * Callers branch on `kind`, `code`, `http_status` and `status`, never on `message`. Text from other
 * programs (OAR, Slurm, libssh) is classified into a kind once, where it enters. */
#pragma once

#include "e2c/base/memory.h"

/* The program's exit statuses. */
enum status {
    STATUS_OK = 0,
    STATUS_FAILED = 1,        /* the experiment failed */
    STATUS_USAGE = 2,         /* bad usage or a bad scenario; nothing was reserved */
    STATUS_TESTBED = 3,       /* the testbed or a node failed */
    STATUS_INTERRUPTED = 128, /* the signal's number is added at exit */
};

/* The causes that neither an errno nor an exit status identifies. Their names are stored and
 * printed as "error_kind"; docs/results.md lists them. */
enum error_kind {
    ERROR_UNCLASSIFIED,
    /* Scenarios and templates */
    ERROR_UNKNOWN_KEY,
    ERROR_IGNORED_KEY,        /* a known key that has no effect in this scenario */
    ERROR_MISSING_SOURCE,     /* a file that a task reads on the controller does not exist */
    ERROR_UNDEFINED_VARIABLE, /* or an undefined attribute */
    ERROR_TEMPLATE_LIMIT,     /* too much work, nesting or text */
    ERROR_TEMPLATE_MISUSE,    /* an unknown lookup or an invalid lookup option */
    /* The controller */
    ERROR_ACCESS_DENIED,   /* by the access policy */
    ERROR_STORAGE,         /* a disk is full, or the result directory cannot be written */
    ERROR_NAMESPACE_LIMIT, /* ENOSPC from clone() or unshare() */
    /* Tasks */
    ERROR_TASK_FAILED,
    ERROR_EXIT_STATUS,       /* a command exited with a non-zero status */
    ERROR_WORKING_DIRECTORY, /* a command did not start, since chdir() failed */
    /* Testbeds */
    ERROR_HTTP_STATUS,   /* `http_status` is not 2xx, and the body has no more specific cause */
    ERROR_INVALID_REPLY, /* a 2xx reply whose body is not JSON */
    ERROR_CERTIFICATE,   /* the server's TLS certificate could not be verified */
    ERROR_TOO_MANY_KEYS, /* the SSH server's MaxAuthTries was reached */
    ERROR_NO_RESOURCES,
    ERROR_START_UNAVAILABLE, /* the nodes are not free at the requested start */
    ERROR_START_IN_PAST,
    ERROR_ADMISSION_REFUSED,
    ERROR_JOB_GONE,
    ERROR_TESTBED_BUSY,
    ERROR_KIND_COUNT,
};

/* A position in a user's file, counted from 1. `file` is interned, and NULL for no position. */
struct source_location {
    const char *file;
    int line;
    int column;
};

struct error {
    char *message; /* NULL while there is no error */
    char *hint;    /* the likely fix, or NULL */
    struct source_location location;
    enum status status; /* STATUS_FAILED unless error_status() sets another */
    enum error_kind kind;
    int code;                  /* the errno that caused it, or 0 */
    int http_status;           /* of the reply that caused it, or 0 */
    size_t node_prefix_length; /* of the "NODE: " that `message` starts with, or 0 */
};

/* Each of these returns -1. The first three replace the previous content of `err`. */
PRINTF_LIKE(2) int error_set(struct error *err, const char *format, ...);
/* Appends ": strerror(errno)". ENOSPC, EDQUOT and EFBIG set the kind ERROR_STORAGE. */
PRINTF_LIKE(2) int error_errno(struct error *err, const char *format, ...);
PRINTF_LIKE(3)
int error_at(struct error *err, struct source_location location, const char *format, ...);
PRINTF_LIKE(2) int error_wrap(struct error *err, const char *format, ...); /* "context: message" */
/* "NODE: message", unless the previous wrap was also by this function. */
int error_wrap_node(struct error *err, const char *node_name);
PRINTF_LIKE(2) int error_hint(struct error *err, const char *format, ...);
int error_locate(struct error *err,
                 struct source_location location); /* unless it has a location already */
int error_status(struct error *err, enum status status);
int error_set_kind(struct error *err, enum error_kind kind);
int error_copy(struct error *to, const struct error *from);

/* The stable name of `kind`; NULL for ERROR_UNCLASSIFIED. */
const char *error_kind_get_name(enum error_kind kind);

/* The "error_kind" of `err` in JSON: "interrupted" or "node_lost", from its status; else its
 * kind's name; else "timeout", "usage", "testbed" or "failed". Never NULL. */
const char *error_get_kind_name(const struct error *err);

/* Validates a kind that an agent sent. Returns ERROR_UNCLASSIFIED for any but the kinds that
 * describe a node, so that a node's full disk is not taken for the controller's. */
enum error_kind error_kind_from_agent(long long sent_kind);

void error_clear(struct error *err);
#define autoerror [[gnu::cleanup(error_clear)]]

/* "FILE:LINE:COLUMN", without the parts that are 0; NULL when `file` is NULL. */
char *source_location_format(struct source_location location);

/* HTTP client for testbed APIs. A request suspends only the calling fiber. TLS is always verified,
 * plain HTTP is allowed only to loopback, and errors never contain the client's secrets. */
#pragma once

#include "e2c/base/value.h"

/* All members are borrowed and optional. */
struct http_client {
    const char *ca_path;          /* CA file or directory; replaces the system's */
    const char *certificate_file; /* client certificate; requires `key_file` */
    const char *key_file;
    const char *user; /* HTTP Basic; requires `password` */
    const char *password;
    const char *token_header; /* sent as "TOKEN_HEADER: TOKEN"; requires `token` */
    const char *token;
    double timeout_s; /* per attempt; 0 means 60 */
};

struct http_request {
    const char *method;
    const char *url;
    const struct value *json; /* the body, or NULL */
    double timeout_s;         /* overrides the client's timeout */
    size_t size_limit;        /* maximum reply size; 0 means 64 MiB */
    int attempts;             /* 0 means 6, over about 15 s */
    struct buffer
        *error_body; /* optional; receives the body of a reply that http_request_json() rejects */
};

struct http_reply {
    long status;
    struct buffer body;
};

void http_reply_clear(struct http_reply *reply);
#define autoreply [[gnu::cleanup(http_reply_clear)]]

/* Sends `request` and fills `reply`. Returns 0 if a reply arrived, whatever its status.
 *
 * GET and DELETE are retried with backoff if the exchange fails or the status is 429, 500, 502, 503
 * or 504. Other methods are retried only if nothing was sent. Redirects are followed within the
 * same scheme, host and port.
 *
 * Unless interrupted, a failure has STATUS_TESTBED and one of these codes:
 *   ENOTCONN     the request was not sent
 *   EPERM        the request was not sent, and a retry cannot help: a bad URL or certificate
 *   ECONNRESET   the reply was lost or invalid, so the server may have processed the request */
[[nodiscard]] int http_send(const struct http_client *client, const struct http_request *request,
                            struct http_reply *reply, struct error *err);

/* Calls http_send(), and returns the parsed JSON of a 2xx reply, or a null value if its body is
 * empty.
 *
 * Another status fails with ERROR_HTTP_STATUS and sets `err->http_status`. The code is then EACCES
 * for 401 and 403, ENOENT for 404, EAGAIN for 429 and 5xx, and otherwise EINVAL. A body that is not
 * JSON fails with ERROR_INVALID_REPLY and ECONNRESET. */
[[nodiscard]] struct value *http_request_json(const struct http_client *client,
                                              const struct http_request *request,
                                              struct error *err);

/* Returns true if `err`, from one of the functions above, may be transient. */
bool http_may_recover(const struct error *err);

/* Returns true if, given `err`, the server may still be processing the request. This includes a
 * proxy's 502 or 504. */
bool http_is_unanswered(const struct error *err);

/* Fails for a `url` that http_send() rejects: one with credentials, or one that is neither https://
 * nor loopback http://. */
[[nodiscard]] int http_check_url(const char *url, struct error *err);

/* Returns `text` percent-encoded for use as one path segment or query value. */
NEVER_NULL char *http_escape(const char *text);

/* Backoff state for a loop that polls a testbed. The interval grows from 0.1 s to `longest_s`:
 *
 *     struct polling polling = {.what = "job 7 to start", .limit_s = 600, .longest_s = 30};
 *     while (!has_started())
 *         if (polling_pause(&polling, err) < 0) ... */
struct polling {
    const char *description;
    double limit_s; /* total timeout; may be changed between pauses */
    double longest_s;
    double started_at; /* private */
    double pause_s;
};

/* Sleeps for the next interval. Fails with ETIMEDOUT and STATUS_TESTBED once `limit_s` has passed
 * since the first call. */
[[nodiscard]] int polling_pause(struct polling *polling, struct error *err);

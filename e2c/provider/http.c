#include "http_exchange.h"

#include "e2c/base/event.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"
#include "e2c/loop/loop.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <string.h>

enum { DEFAULT_ATTEMPTS = 6, REDIRECT_LIMIT = 5, EXCERPT_LENGTH = 1000 };

void http_reply_clear(struct http_reply *reply)
{
    buffer_clear(&reply->body);
    reply->status = 0;
}

/* URLs */

static const char *skip_scheme(const char *url)
{
    const char *separator = strstr(url, "://");
    return separator ? separator + strlen("://") : url;
}

/* Returns the length of the scheme, host and port of `url`. */
static size_t get_origin_length(const char *url)
{
    const char *host = skip_scheme(url);
    return (size_t)(host - url) + strcspn(host, "/?#");
}

bool http_url_is_loopback(const char *url)
{
    const char *start = skip_scheme(url);
    autofree char *host = xstrndup(start, strcspn(start, ":/?#"));
    struct in_addr address;
    return text_starts_with(start, "[::1]") || text_equal(host, "localhost") ||
           (inet_pton(AF_INET, host, &address) == 1 && ntohl(address.s_addr) >> 24 == 127);
}

int http_check_url(const char *url, struct error *err)
{
    if (memchr(url, '@', get_origin_length(url)))
        return error_set(err, "the API URL must not contain a user name or password");
    if (text_starts_with(url, "https://") ||
        (text_starts_with(url, "http://") && http_url_is_loopback(url)))
        return 0;
    error_set(err, "'%.*s' is not an https:// address", (int)get_origin_length(url), url);
    return error_hint(err,
                      "plain HTTP would expose credentials, so it is allowed only for loopback");
}

char *http_escape(const char *text)
{
    struct buffer out = {0};
    for (const unsigned char *cursor = (const unsigned char *)text; *cursor; cursor++)
        buffer_printf(&out, isalnum(*cursor) || strchr("-._~", *cursor) ? "%c" : "%%%02X", *cursor);
    return buffer_steal(&out);
}

/* Sending */

[[nodiscard]] static int wrap_request_error(const struct http_request *request, int code,
                                            struct error *err)
{
    error_wrap(err, "%s %.*s", request->method, (int)strcspn(request->url, "?"), request->url);
    err->code = code;
    return err->status == STATUS_INTERRUPTED ? -1 : error_status(err, STATUS_TESTBED);
}

static bool is_repeatable(const struct http_request *request)
{
    return text_equal(request->method, "GET") || text_equal(request->method, "DELETE");
}

static bool is_transient_status(long status)
{
    return status == 429 || status == 500 || (status >= 502 && status <= 504);
}

/* libcurl writes the client's login and password into the URL that it gives for a redirect. */
static void strip_url_credentials(char *url)
{
    char *host = url + (skip_scheme(url) - url);
    const char *separator = memrchr(host, '@', strcspn(host, "/?#"));
    if (separator)
        memmove(host, separator + 1, strlen(separator + 1) + 1);
}

[[nodiscard]] static int follow_redirects(const struct http_client *client,
                                          const struct http_request *request,
                                          struct http_reply *reply, struct error *err)
{
    autofree char *url = xstrdup(request->url);
    for (int hops = 0;; hops++) {
        struct http_request step = *request;
        step.url = url;
        autofree char *location = nullptr;
        http_reply_clear(reply);
        if (http_exchange(client, &step, reply, &location, err) < 0)
            return -1;
        bool keeps_method = reply->status == 307 || reply->status == 308;
        if (!location || !(keeps_method || text_equal(request->method, "GET")))
            return 0;
        strip_url_credentials(location);
        size_t length = get_origin_length(url);
        bool is_same_origin =
            get_origin_length(location) == length && strncasecmp(location, url, length) == 0;
        if (!is_same_origin || hops == REDIRECT_LIMIT) {
            error_set(err, "the server redirects %s",
                      is_same_origin ? "in a circle" : "to another host");
            err->code = EPERM;
            return -1;
        }
        free(url);
        url = STEAL(location);
    }
}

[[nodiscard]] static int check_token(const struct http_client *client, struct error *err)
{
    bool is_broken = client->token && strpbrk(client->token, "\r\n");
    return is_broken ? error_set(err, "the token contains a line break") : 0;
}

int http_send(const struct http_client *client, const struct http_request *request,
              struct http_reply *reply, struct error *err)
{
    if (http_check_url(request->url, err) < 0 || check_token(client, err) < 0) {
        err->code = EPERM;
        return error_status(err, STATUS_TESTBED);
    }
    int attempts = request->attempts > 0 ? request->attempts : DEFAULT_ATTEMPTS;
    for (int attempt = 1;; attempt++) {
        int result = follow_redirects(client, request, reply, err);
        bool should_retry =
            result == 0
                ? is_repeatable(request) && is_transient_status(reply->status)
                : err->code == ENOTCONN || (err->code == ECONNRESET && is_repeatable(request));
        if (!should_retry || attempt == attempts)
            return result == 0 ? 0 : wrap_request_error(request, err->code, err);
        event_debug("%s %s: trying again", request->method, request->url);
        bool was_unsent = result < 0 && err->code == ENOTCONN;
        error_clear(err);
        if (loop_sleep(fmin(0.1 * pow(3, attempt - 1), 30), err) < 0)
            return wrap_request_error(request, was_unsent && !err->code ? ENOTCONN : err->code,
                                      err);
    }
}

/* Replies */

static void add_basic_credentials(struct buffer *out, const struct http_client *client)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    autofree char *pair = xasprintf("%s:%s", client->user, client->password);
    const unsigned char *bytes = (const unsigned char *)pair;
    size_t bits = 8 * strlen(pair);
    for (size_t bit = 0; bit < bits; bit += 6) {
        unsigned window = (unsigned)bytes[bit / 8] << 8 | bytes[bit / 8 + 1];
        buffer_add_char(out, digits[window >> (10 - bit % 8) & 63]);
    }
}

/* Some servers echo the request's headers in their error pages. */
static char *get_masked_excerpt(const struct http_client *client, const char *body)
{
    autobuffer struct buffer basic = {0};
    if (client->user && client->password)
        add_basic_credentials(&basic, client);
    const char *secrets[] = {client->password, client->token, basic.data};
    autobuffer struct buffer plain = {0};
    while (*body && plain.length < EXCERPT_LENGTH) {
        size_t secret_length = 0;
        for (size_t i = 0; !secret_length && i < ARRAY_LEN(secrets); i++)
            secret_length =
                secrets[i] && text_starts_with(body, secrets[i]) ? strlen(secrets[i]) : 0;
        if (secret_length)
            buffer_add_text(&plain, "***");
        else if (!isspace((unsigned char)*body))
            buffer_add_char(&plain, *body);
        else if (!isspace((unsigned char)body[1]))
            buffer_add_char(&plain, ' ');
        body += secret_length ? secret_length : 1;
    }
    autobuffer struct buffer excerpt_text = {0};
    text_add_printable(&excerpt_text, buffer_get_text(&plain), plain.length);
    return text_trim(buffer_get_text(&excerpt_text));
}

static int reject_status(const struct http_client *client, const struct http_request *request,
                         const struct http_reply *reply, struct error *err)
{
    long status = reply->status;
    autofree char *output_text = get_masked_excerpt(client, buffer_get_text(&reply->body));
    error_set(err, "status %ld%s%s", status, output_text[0] ? ": " : "", output_text);
    err->http_status = (int)status;
    error_set_kind(err, ERROR_HTTP_STATUS);
    if (status == 401 || status == 403)
        return wrap_request_error(request, EACCES, err);
    if (status == 429 || status >= 500)
        return wrap_request_error(request, EAGAIN, err);
    return wrap_request_error(request, status == 404 ? ENOENT : EINVAL, err);
}

[[nodiscard]] static struct value *parse_body(const struct http_client *client,
                                              const struct http_request *request,
                                              const struct http_reply *reply, struct error *err)
{
    if (reply->body.length == 0)
        return value_null();
    struct value *value = value_from_json(reply->body.data, reply->body.length, err);
    if (!value) {
        autofree char *body_text = get_masked_excerpt(client, reply->body.data);
        error_set(err, "the reply is not JSON: %.100s", body_text);
        err->http_status = (int)reply->status;
        error_set_kind(err, ERROR_INVALID_REPLY);
        (void)wrap_request_error(request, ECONNRESET, err);
    }
    return value;
}

struct value *http_request_json(const struct http_client *client,
                                const struct http_request *request, struct error *err)
{
    autoreply struct http_reply reply = {0};
    if (http_send(client, request, &reply, err) < 0)
        return nullptr;
    struct value *value = nullptr;
    if (reply.status / 100 != 2)
        reject_status(client, request, &reply, err);
    else
        value = parse_body(client, request, &reply, err);
    if (!value && request->error_body)
        buffer_add_text(request->error_body, buffer_get_text(&reply.body));
    return value;
}

bool http_may_recover(const struct error *err)
{
    return err->status == STATUS_TESTBED &&
           (err->code == ENOTCONN || err->code == ECONNRESET || err->code == EAGAIN);
}

bool http_is_unanswered(const struct error *err)
{
    if (err->code == EAGAIN)
        return err->http_status == 502 || err->http_status == 504;
    return err->code == ECONNRESET;
}

int polling_pause(struct polling *polling, struct error *err)
{
    if (polling->pause_s <= 0)
        polling->started_at = clock_now();
    double left = polling->started_at + polling->limit_s - clock_now();
    if (left <= 0) {
        autofree char *waited = format_seconds(polling->limit_s);
        error_set(err, "gave up after waiting %s for %s", waited, polling->description);
        err->code = ETIMEDOUT;
        return error_status(err, STATUS_TESTBED);
    }
    polling->pause_s = fmin(fmax(0.1, polling->pause_s * 1.5), polling->longest_s);
    return loop_sleep(fmin(polling->pause_s, left), err);
}

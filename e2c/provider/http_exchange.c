/* Each exchange uses a new connection, because libcurl resends a request, even a POST, when a
 * reused connection fails. */
#include "http_exchange.h"

#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"

#include <curl/curl.h>
#include <errno.h>
#include <stdckdint.h>
#include <sys/epoll.h>

enum {
    DEFAULT_TIMEOUT_S = 60,
    LAST_MOMENT_S = 2,
    CONNECT_TIMEOUT_MS = 20000,
    DEFAULT_SIZE_LIMIT = 64 << 20
};

struct exchange {
    CURL *easy;
    CURLM *multi;
    struct curl_slist *headers;
    int poller; /* epoll descriptor for libcurl's sockets */
    struct buffer sent;
    struct buffer *received;
    size_t size_limit;
    char error_message[CURL_ERROR_SIZE];
};

static void exchange_clear(struct exchange *exchange)
{
    curl_multi_remove_handle(exchange->multi, exchange->easy);
    curl_easy_cleanup(exchange->easy);
    curl_multi_cleanup(exchange->multi);
    curl_slist_free_all(exchange->headers);
    close_fd(&exchange->poller);
    buffer_clear(&exchange->sent);
}

static size_t append_response_data(const char *bytes, size_t size, size_t count, void *context)
{
    struct exchange *exchange = context;
    size_t length = 0, total = 0;
    if (ckd_mul(&length, size, count) || ckd_add(&total, exchange->received->length, length) ||
        total > exchange->size_limit)
        return 0;
    buffer_add(exchange->received, bytes, length);
    return length;
}

static int watch_socket(CURL *, curl_socket_t fd, int events, void *context, void *)
{
    const struct exchange *exchange = context;
    struct epoll_event event = {.events = (events & CURL_POLL_IN ? EPOLLIN : 0U) |
                                          (events & CURL_POLL_OUT ? EPOLLOUT : 0U),
                                .data.fd = fd};
    epoll_ctl(exchange->poller, EPOLL_CTL_DEL, fd, nullptr);
    return events == CURL_POLL_REMOVE ? 0 : epoll_ctl(exchange->poller, EPOLL_CTL_ADD, fd, &event);
}

static curl_socket_t open_socket(void *, curlsocktype, struct curl_sockaddr *address)
{
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

static void add_header(struct exchange *exchange, const char *name, const char *text)
{
    autofree char *line = xasprintf("%s: %s", name, text);
    exchange->headers = curl_slist_append(exchange->headers, line);
}

static void set_identity(struct exchange *exchange, const struct http_client *client)
{
    CURL *easy = exchange->easy;
    if (client->ca_path) {
        bool is_directory = path_is_directory(client->ca_path);
        curl_easy_setopt(easy, CURLOPT_CAINFO, is_directory ? nullptr : client->ca_path);
        curl_easy_setopt(easy, CURLOPT_CAPATH, is_directory ? client->ca_path : nullptr);
    }
    curl_easy_setopt(easy, CURLOPT_SSLCERT, client->certificate_file);
    curl_easy_setopt(easy, CURLOPT_SSLKEY, client->key_file);
    if (client->user && client->password) {
        curl_easy_setopt(easy, CURLOPT_USERNAME, client->user);
        curl_easy_setopt(easy, CURLOPT_PASSWORD, client->password);
    }
    if (client->token_header && client->token)
        add_header(exchange, client->token_header, client->token);
}

static void set_request(struct exchange *exchange, const struct http_request *request,
                        double timeout_s)
{
    CURL *easy = exchange->easy;
    curl_easy_setopt(easy, CURLOPT_URL, request->url);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "e2c/" E2C_VERSION);
    curl_easy_setopt(easy, CURLOPT_ACCEPT_ENCODING, "");
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
#if LIBCURL_VERSION_NUM >= 0x075700
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* an interrupt does not wait for DNS */
#endif
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT_MS);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)ceil(timeout_s * 1000));
    if (http_url_is_loopback(request->url))
        curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, exchange->error_message);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, append_response_data);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, exchange);
    add_header(exchange, "Accept", "application/json");
    if (request->json) {
        value_print_json(&exchange->sent, request->json, (struct json_style){0});
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, buffer_get_text(&exchange->sent));
        add_header(exchange, "Content-Type", "application/json");
    } else if (text_equal(request->method, "POST")) {
        add_header(exchange, "Content-Length", "0"); /* or some servers answer 411 */
    }
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, exchange->headers);
}

[[nodiscard]] static int wait_for_completion(struct exchange *exchange, CURLcode *outcome,
                                             struct error *err)
{
    for (;;) {
        struct epoll_event event = {0};
        bool is_ready = epoll_wait(exchange->poller, &event, 1, 0) == 1;
        int count = 0;
        if (curl_multi_socket_action(exchange->multi,
                                     is_ready ? event.data.fd : CURL_SOCKET_TIMEOUT, 0,
                                     &count) != CURLM_OK)
            return error_set(err, "libcurl failed");
        const CURLMsg *message = curl_multi_info_read(exchange->multi, &count);
        if (message) {
            *outcome = message->data.result;
            return 0;
        }
        long wait_ms = -1;
        curl_multi_timeout(exchange->multi, &wait_ms);
        double deadline = clock_now() + (wait_ms < 0 ? 1 : (double)wait_ms / 1000);
        if (loop_wait_fd(exchange->poller, POLLIN, deadline, err) < 0) {
            /* A timeout before `deadline` comes from the fiber's deadline. */
            if (err->code != ETIMEDOUT || clock_now() < deadline)
                return -1;
            error_clear(err);
        }
    }
}

static bool has_sent(const struct exchange *exchange)
{
    long sent = 0;
    curl_easy_getinfo(exchange->easy, CURLINFO_REQUEST_SIZE, &sent);
    return sent > 0;
}

/* Aborting a POST leaves its outcome unknown, which takes minutes to resolve. After an interrupt, a
 * POST therefore gets a short grace period, and the error states whether anything was sent. */
[[nodiscard]] static int perform_exchange(struct exchange *exchange, bool is_post,
                                          CURLcode *outcome, struct error *err)
{
    curl_multi_setopt(exchange->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(exchange->multi, CURLMOPT_SOCKETDATA, exchange);
    curl_multi_add_handle(exchange->multi, exchange->easy);
    if (wait_for_completion(exchange, outcome, err) == 0)
        return 0;
    if (err->status != STATUS_INTERRUPTED || !is_post)
        return -1;
    if (!has_sent(exchange)) {
        err->code = ENOTCONN;
        return -1;
    }
    bool was_shielded = loop_set_shielded(true);
    double outer = loop_set_deadline(clock_now() + LAST_MOMENT_S);
    autoerror struct error grace_error = {0};
    bool is_answered =
        wait_for_completion(exchange, outcome, &grace_error) == 0 && *outcome == CURLE_OK;
    loop_set_deadline(outer);
    loop_set_shielded(was_shielded);
    if (is_answered)
        error_clear(err);
    return is_answered ? 0 : -1;
}

static int set_curl_error(const struct exchange *exchange, CURLcode outcome, struct error *err)
{
    if (outcome == CURLE_WRITE_ERROR)
        error_set(err, "the reply is larger than %zu MiB", exchange->size_limit >> 20);
    else
        error_set(err, "%s",
                  exchange->error_message[0] ? exchange->error_message
                                             : curl_easy_strerror(outcome));
    if (outcome == CURLE_PEER_FAILED_VERIFICATION || outcome == CURLE_SSL_CACERT_BADFILE)
        error_set_kind(err, ERROR_CERTIFICATE);
    bool is_permanent = err->kind == ERROR_CERTIFICATE || outcome == CURLE_SSL_CERTPROBLEM ||
                        outcome == CURLE_URL_MALFORMAT;
    err->code = is_permanent ? EPERM : has_sent(exchange) ? ECONNRESET : ENOTCONN;
    return -1;
}

int http_exchange(const struct http_client *client, const struct http_request *request,
                  struct http_reply *reply, char **location, struct error *err)
{
    [[gnu::cleanup(exchange_clear)]] struct exchange exchange = {
        .easy = curl_easy_init(),
        .multi = curl_multi_init(),
        .poller = epoll_create1(EPOLL_CLOEXEC),
        .received = &reply->body,
        .size_limit = request->size_limit ? request->size_limit : DEFAULT_SIZE_LIMIT};
    if (!exchange.easy || !exchange.multi || exchange.poller < 0)
        return error_errno(err, "cannot prepare a request");
    double timeout_s = request->timeout_s > 0 ? request->timeout_s : client->timeout_s;
    set_identity(&exchange, client);
    set_request(&exchange, request, timeout_s > 0 ? timeout_s : DEFAULT_TIMEOUT_S);
    CURLcode outcome = CURLE_OK;
    if (perform_exchange(&exchange, text_equal(request->method, "POST"), &outcome, err) < 0)
        return -1;
    if (outcome != CURLE_OK)
        return set_curl_error(&exchange, outcome, err);
    char *target = nullptr;
    curl_easy_getinfo(exchange.easy, CURLINFO_RESPONSE_CODE, &reply->status);
    curl_easy_getinfo(exchange.easy, CURLINFO_REDIRECT_URL, &target);
    *location = xstrdup(target);
    return 0;
}

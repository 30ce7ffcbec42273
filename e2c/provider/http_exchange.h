/* One HTTP request and its reply, through libcurl. */
#pragma once

#include "http.h"

/* Sends `request` once, without retries or redirects. For a 3xx reply, sets `*location` to the
 * absolute target URL. Fails with the codes of http_send(). */
[[nodiscard]] int http_exchange(const struct http_client *client,
                                const struct http_request *request, struct http_reply *reply,
                                char **location, struct error *err);

bool http_url_is_loopback(const char *url);

/* The syntax of SSH addresses. */
#pragma once

#include "e2c/base/value.h"

struct ssh_address {
    char *user; /* NULL when not given */
    char *host;
    int port; /* 0 when not given */
};

/* Parses [ssh://][user@]name[:port] into `address`. An IPv6 address with a port must be in square
 * brackets. */
[[nodiscard]] int ssh_address_parse(const char *text, struct ssh_address *address,
                                    struct error *err);

bool ssh_user_is_valid(const char *user);

void ssh_address_clear(struct ssh_address *address);
#define autoaddress [[gnu::cleanup(ssh_address_clear)]]

/* IP addresses, and ranges of nodes whose addresses are consecutive. */
#pragma once

#include "e2c/base/buffer.h"

#include <stdint.h>

struct ip_address {
    int family; /* AF_INET, AF_INET6, or 0 for none */
    uint8_t bytes[16];
};

/* Returns family 0 if `text` is NULL or not an address. ::ffff:a.b.c.d is IPv4. */
struct ip_address ip_address_parse(const char *text);
struct sockaddr;
struct ip_address ip_address_from_sockaddr(const struct sockaddr *address, uint16_t *port);
NEVER_NULL char *ip_address_format(const struct ip_address *address);
size_t ip_address_get_size(const struct ip_address *address);
bool ip_address_equal(const struct ip_address *a, const struct ip_address *b);

/* Node `first` has `address`, and the last 16 bits count up from one node to the next. */
struct address_range {
    size_t first, last;
    struct ip_address address;
    bool is_decimal; /* they count in binary-coded decimal: ::9 is followed by ::10 */
};

/* `node` must be in the range. */
struct ip_address address_range_get(const struct address_range *range, size_t node);

/* Adds `node` and returns true if it and its `address` continue the range. */
bool address_range_extend(struct address_range *range, size_t node,
                          const struct ip_address *address);

/* A range takes 13 bytes for IPv4 and 25 for IPv6. */
void address_range_encode(struct buffer *out, const struct address_range *range);

/* Returns the number of bytes consumed, or 0 if `bytes` does not start with a complete range. */
size_t address_range_decode(struct address_range *range, const char *bytes, size_t length);

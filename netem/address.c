#include "e2c/netem/address.h"

#include <arpa/inet.h>
#include <string.h>

static struct ip_address address_from_bytes(int family, const void *bytes)
{
    struct ip_address address = {.family = family};
    if (family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(bytes)) {
        address.family = AF_INET;
        bytes = (const uint8_t *)bytes + 12;
    }
    memcpy(address.bytes, bytes, ip_address_get_size(&address));
    return address;
}

struct ip_address ip_address_parse(const char *text)
{
    struct in6_addr bytes;
    int family = text && strchr(text, ':') ? AF_INET6 : AF_INET;
    if (!text || inet_pton(family, text, &bytes) != 1)
        return (struct ip_address){0};
    return address_from_bytes(family, &bytes);
}

struct ip_address ip_address_from_sockaddr(const struct sockaddr *address, uint16_t *port)
{
    const struct sockaddr_in *v4 = (const void *)address;
    const struct sockaddr_in6 *v6 = (const void *)address;
    if (!address || (address->sa_family != AF_INET && address->sa_family != AF_INET6))
        return (struct ip_address){0};
    if (port)
        *port = ntohs(v4->sin_port);
    return address->sa_family == AF_INET ? address_from_bytes(AF_INET, &v4->sin_addr)
                                         : address_from_bytes(AF_INET6, &v6->sin6_addr);
}

char *ip_address_format(const struct ip_address *address)
{
    char text[INET6_ADDRSTRLEN] = "";
    if (address->family)
        inet_ntop(address->family, address->bytes, text, sizeof text);
    return xasprintf("%s", text);
}

size_t ip_address_get_size(const struct ip_address *address)
{
    return address->family == AF_INET6 ? 16 : 4;
}

bool ip_address_equal(const struct ip_address *a, const struct ip_address *b)
{
    return a->family && a->family == b->family &&
           memcmp(a->bytes, b->bytes, ip_address_get_size(a)) == 0;
}

static unsigned add_decimal(unsigned digits, size_t addend)
{
    unsigned sum = 0;
    for (unsigned shift = 0; shift < 16; shift += 4, addend /= 10) {
        addend += digits >> shift & 0xf;
        sum |= (unsigned)(addend % 10) << shift;
    }
    return sum;
}

struct ip_address address_range_get(const struct address_range *range, size_t node)
{
    struct ip_address address = range->address;
    uint8_t *counter = address.bytes + ip_address_get_size(&address) - 2;
    unsigned first_value = (unsigned)counter[0] << 8 | counter[1];
    size_t offset = node - range->first;
    size_t value = range->is_decimal ? add_decimal(first_value, offset) : first_value + offset;
    counter[0] = (uint8_t)(value >> 8);
    counter[1] = (uint8_t)value;
    return address;
}

static bool range_yields(const struct address_range *range, size_t node, struct ip_address expected)
{
    struct ip_address address = address_range_get(range, node);
    return ip_address_equal(&address, &expected);
}

bool address_range_extend(struct address_range *range, size_t node,
                          const struct ip_address *address)
{
    struct address_range decimal = *range;
    decimal.is_decimal = true;
    if (node != range->last + 1)
        return false;
    if (!range_yields(range, node, *address)) {
        /* The two ways to count agree until the first carry. */
        if (!range_yields(&decimal, range->first, range->address) ||
            !range_yields(&decimal, range->last, address_range_get(range, range->last)) ||
            !range_yields(&decimal, node, *address))
            return false;
        range->is_decimal = true;
    }
    range->last = node;
    return true;
}

/* The address follows it. */
struct [[gnu::packed]] range_header {
    uint32_t first, last; /* in network byte order */
    uint8_t flags;
};

enum { RANGE_IPV6 = 1 << 0, RANGE_DECIMAL = 1 << 1 };

void address_range_encode(struct buffer *out, const struct address_range *range)
{
    struct range_header header = {htonl((uint32_t)range->first), htonl((uint32_t)range->last),
                                  (range->address.family == AF_INET6 ? RANGE_IPV6 : 0) |
                                      (range->is_decimal ? RANGE_DECIMAL : 0)};
    buffer_add(out, &header, sizeof header);
    buffer_add(out, range->address.bytes, ip_address_get_size(&range->address));
}

size_t address_range_decode(struct address_range *range, const char *bytes, size_t length)
{
    struct range_header header;
    if (length < sizeof header)
        return 0;
    memcpy(&header, bytes, sizeof header);
    *range = (struct address_range){ntohl(header.first),
                                    ntohl(header.last),
                                    {.family = header.flags & RANGE_IPV6 ? AF_INET6 : AF_INET},
                                    (header.flags & RANGE_DECIMAL) != 0};
    size_t address_size = ip_address_get_size(&range->address);
    if (length < sizeof header + address_size)
        return 0;
    memcpy(range->address.bytes, bytes + sizeof header, address_size);
    return sizeof header + address_size;
}

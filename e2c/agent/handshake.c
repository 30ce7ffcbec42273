#include "handshake.h"

#include "identity.h"
#include "operation.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

static const unsigned char *get_address_bytes(const struct sockaddr *address, int family)
{
    if (family == AF_INET)
        return (const void *)&((const struct sockaddr_in *)address)->sin_addr;
    return (const void *)&((const struct sockaddr_in6 *)address)->sin6_addr;
}

/* Adds `entry` to `*addresses`, unless its device is down, or it is loopback or link-local. */
static void add_address(struct handshake_info *info, struct interface_address **addresses,
                        const struct ifaddrs *entry)
{
    int family = entry->ifa_addr && entry->ifa_netmask ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || (entry->ifa_flags & IFF_LOOPBACK) ||
        !(entry->ifa_flags & IFF_UP))
        return;
    const unsigned char *bytes = get_address_bytes(entry->ifa_addr, family);
    bool is_link_local = family == AF_INET ? bytes[0] == 169 && bytes[1] == 254
                                           : bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80;
    char text[INET6_ADDRSTRLEN];
    if (is_link_local || !inet_ntop(family, bytes, text, sizeof text))
        return;
    int prefix = 0;
    for (int i = 0; i < (family == AF_INET ? 4 : 16); i++)
        prefix += __builtin_popcount(get_address_bytes(entry->ifa_netmask, family)[i]);
    /* An alias such as eth0:1 is no device. */
    char *device = xstrndup(entry->ifa_name, strcspn(entry->ifa_name, ":"));
    *APPEND(*addresses, info->interfaces_count) = (struct interface_address){
        .device = MESSAGE_OWN(info, device),
        .address = MESSAGE_OWN(info, xstrdup(text)),
        .prefix = prefix,
        .family = family == AF_INET ? 4 : 6,
    };
}

struct handshake_info handshake_create(void)
{
    struct utsname system = {0};
    uname(&system);
    struct handshake_info info = {
        .uid = geteuid(), .home = identity_get_home(), .directory = agent_get_directory()};
    info.hostname = MESSAGE_OWN(&info, xstrdup(system.nodename));
    info.arch = MESSAGE_OWN(&info, xstrdup(system.machine));
    struct ifaddrs *entries = nullptr;
    if (getifaddrs(&entries) < 0)
        return info;
    struct interface_address *addresses = nullptr;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        add_address(&info, &addresses, entry);
    freeifaddrs(entries);
    info.interfaces = MESSAGE_OWN(&info, addresses);
    return info;
}

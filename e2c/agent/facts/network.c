/* Facts about devices and addresses. */
#include "facts.h"

#include "../handshake.h"
#include "e2c/base/collections.h"
#include "e2c/base/text.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static struct value *format_ipv4(uint32_t host_order)
{
    char text[INET_ADDRSTRLEN];
    return value_string(inet_ntop(AF_INET, &(uint32_t){htonl(host_order)}, text, sizeof text));
}

static struct value *describe_ipv4(const char *address, int64_t prefix)
{
    struct in_addr parsed = {0};
    inet_pton(AF_INET, address, &parsed);
    uint32_t mask = prefix > 0 ? UINT32_MAX << (32 - prefix) : 0;
    uint32_t bits = ntohl(parsed.s_addr);
    return MAP({"address", value_string(address)}, {"broadcast", format_ipv4(bits | ~mask)},
               {"netmask", format_ipv4(mask)}, {"network", format_ipv4(bits & mask)},
               {"prefix", value_printf("%d", (int)prefix)});
}

/* Through a socket, since /sys may belong to another network namespace. */
static struct value *describe_device(int probe, const char *name)
{
    struct value *device = MAP({"device", value_string(name)});
    struct ifreq request = {0};
    strncpy(request.ifr_name, name, IFNAMSIZ - 1);
    if (ioctl(probe, SIOCGIFMTU, &request) == 0)
        map_set(device, "mtu", value_int(request.ifr_mtu));
    if (ioctl(probe, SIOCGIFFLAGS, &request) == 0)
        map_set(device, "active", value_bool(request.ifr_flags & IFF_UP));
    bool is_loopback = request.ifr_flags & IFF_LOOPBACK;
    map_set(device, "type", value_string(is_loopback ? "loopback" : "ether"));
    const unsigned char *mac = (const unsigned char *)request.ifr_hwaddr.sa_data;
    if (is_loopback)
        map_set(device, "ipv4", describe_ipv4("127.0.0.1", 8));
    else if (ioctl(probe, SIOCGIFHWADDR, &request) == 0)
        map_set(device, "macaddress",
                value_printf("%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2], mac[3],
                             mac[4], mac[5]));
    return device;
}

static struct value *list_devices(void)
{
    struct value *devices = value_map();
    autoclose int probe = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct if_nameindex *names = if_nameindex();
    for (const struct if_nameindex *item = names; item && item->if_name; item++)
        map_set(devices, item->if_name, describe_device(probe, item->if_name));
    if (names)
        if_freenameindex(names);
    return devices;
}

/* Returns the device and gateway of the first default route, or NULL. */
static struct value *read_default_route(void)
{
    autovalue struct value *lines = read_file_lines("/proc/net/route");
    LIST_EACH (line, lines) {
        autovalue struct value *words = text_split(value_get_text(line), '\t');
        if (text_equal(value_get_text(list_get(words, 1)), "00000000") &&
            text_equal(value_get_text(list_get(words, 7)), "00000000")) {
            uint32_t gateway = (uint32_t)strtoul(value_get_text(list_get(words, 2)), nullptr, 16);
            return MAP({"device", value_ref(list_get(words, 0))},
                       {"gateway", format_ipv4(ntohl(gateway))});
        }
    }
    return nullptr;
}

static struct value *describe_default_address(const struct value *device,
                                              const struct value *details,
                                              const struct value *gateway)
{
    struct value *summary = MAP({"gateway", value_ref(gateway)});
    if (!details)
        return summary;
    map_update(summary, details);
    const char *const copied[][2] = {{"interface", "device"},
                                     {"alias", "device"},
                                     {"mtu", "mtu"},
                                     {"macaddress", "macaddress"},
                                     {"type", "type"}};
    for (size_t i = 0; i < ARRAY_LEN(copied); i++)
        map_set(summary, copied[i][0], value_ref(map_get(device, copied[i][1])));
    return summary;
}

void add_network_facts(struct value *facts, const char *address)
{
    autovalue struct value *devices = list_devices();
    automessage struct handshake_info handshake = handshake_create();
    autovalue struct value *route = read_default_route();
    const struct value *default_device =
        route ? map_get(devices, map_get_text(route, "device")) : nullptr;
    map_set(facts, "all_ipv4_addresses", value_list());
    map_set(facts, "all_ipv6_addresses", value_list());
    for (size_t i = 0; i < handshake.interfaces_count; i++) {
        const struct interface_address *item = &handshake.interfaces[i];
        struct value *device = map_get(devices, item->device);
        const char *interface_address = item->address;
        int64_t prefix = item->prefix;
        bool is_ipv4 = item->family == 4;
        if (!device)
            continue;
        list_add(map_ensure_list(facts, is_ipv4 ? "all_ipv4_addresses" : "all_ipv6_addresses"),
                 value_string(interface_address));
        if (!is_ipv4)
            list_add(map_ensure_list(device, "ipv6"),
                     MAP({"address", value_string(interface_address)},
                         {"prefix", value_printf("%d", (int)prefix)},
                         {"scope", value_string("global")}));
        else if (map_get(device, "ipv4"))
            list_add(map_ensure_list(device, "ipv4_secondaries"),
                     describe_ipv4(interface_address, prefix));
        else
            map_set(device, "ipv4", describe_ipv4(interface_address, prefix));
        if (!default_device && text_equal(interface_address, address))
            default_device = device;
    }
    map_set(facts, "default_ipv4",
            describe_default_address(default_device, map_get(default_device, "ipv4"),
                                     map_get(route, "gateway")));
    map_set(facts, "default_ipv6",
            describe_default_address(default_device, list_get(map_get(default_device, "ipv6"), 0),
                                     nullptr));
    map_set(facts, "interfaces", value_list());
    MAP_EACH (item, devices) {
        list_add(map_ensure_list(facts, "interfaces"), value_ref(item->key));
        autofree char *name = xstrdup(value_get_text(item->key));
        for (char *cursor = name; (cursor = strchr(cursor, '-'));)
            *cursor = '_';
        map_set(facts, name, value_ref(item->value));
    }
}

/* A port's GIDs, and the IP addresses that lead to it. */
#include "../facts/facts.h"
#include "rdma.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/netem/links.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>

static struct value *describe_gid(const struct ibv_gid_entry *entry)
{
    char text[INET6_ADDRSTRLEN] = "";
    char netdev[IF_NAMESIZE];
    inet_ntop(AF_INET6, entry->gid.raw, text, sizeof text);
    const char *type = entry->gid_type == IBV_GID_TYPE_ROCE_V2   ? "roce_v2"
                       : entry->gid_type == IBV_GID_TYPE_ROCE_V1 ? "roce_v1"
                                                                 : "infiniband";
    return MAP({"index", value_int(entry->gid_index)}, {"gid", value_string(text)},
               {"type", value_string(type)},
               {"netdev", value_string(if_indextoname(entry->ndev_ifindex, netdev))});
}

static struct value *list_gids(struct ibv_context *context, uint8_t port, int table_length)
{
    struct value *gids = value_list();
    for (int index = 0; index < table_length; index++) {
        struct ibv_gid_entry entry;
        if (ibv_query_gid_ex(context, port, (uint32_t)index, &entry, 0) == 0 &&
            entry.gid.global.interface_id != 0)
            list_add(gids, describe_gid(&entry));
    }
    return gids;
}

/* GIDs name a RoCE port's devices, VLANs included, but only while they are up. Sysfs also knows
 * those that are down, and IP over InfiniBand. */
static struct value *list_netdevs(const char *directory, uint8_t port, const struct value *gids)
{
    struct value *names = value_list();
    LIST_EACH (gid, gids)
        list_add(names, value_ref(map_get(gid, "netdev")));
    autofree char *parent_file = path_join(directory, "parent");
    autofree char *parent = read_first_line(parent_file);
    list_add(names, value_string(parent));

    autoerror struct error ignored = {0};
    autofree char *net = path_join(directory, "device/net");
    autovalue struct value *siblings = directory_list(net, &ignored);
    LIST_EACH (name, siblings) {
        autofree char *path = xasprintf("%s/%s/dev_port", net, value_get_text(name));
        autofree char *number = read_first_line(path);
        if (number && strtol(number, nullptr, 10) == port - 1)
            list_add(names, value_ref(name));
    }
    return names;
}

static bool has_default_route(const char *netdev)
{
    autovalue struct value *routes = read_file_lines("/proc/net/route");
    autofree char *start = xasprintf("%s\t00000000\t", netdev);
    LIST_EACH (route, routes) {
        if (text_starts_with(value_get_text(route), start))
            return true;
    }
    return false;
}

/* Prefers RoCE v2 if the address has both versions, since RDMA CM picks it and it is routable. */
static struct value *find_gid_index(const struct ip_address *address, const struct value *gids)
{
    const struct value *best = nullptr;
    LIST_EACH (gid, gids) {
        struct ip_address gid_address = ip_address_parse(map_get_text(gid, "gid"));
        if (ip_address_equal(&gid_address, address) &&
            (!best || text_equal(map_get_text(gid, "type"), "roce_v2")))
            best = gid;
    }
    return value_ref(map_get(best, "index"));
}

static struct value *describe_address(const struct ifaddrs *entry, const struct value *netdevs,
                                      const struct value *gids)
{
    int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    autofree char *netdev = xstrndup(entry->ifa_name, strcspn(entry->ifa_name, ":"));
    if ((family != AF_INET && family != AF_INET6) || !list_has_text(netdevs, netdev))
        return nullptr;
    uint16_t port = 0;
    struct ip_address address = ip_address_from_sockaddr(entry->ifa_addr, &port);
    autofree char *text = ip_address_format(&address);
    if (text_starts_with(text, "fe80:") || text_starts_with(text, "169.254."))
        return nullptr;
    return MAP({"address", value_string(text)}, {"netdev", value_string(netdev)},
               {"gid_index", find_gid_index(&address, gids)},
               {"default_route", value_bool(has_default_route(netdev))});
}

void rdma_describe_addresses(struct ibv_context *context, uint8_t port,
                             const struct ibv_port_attr *attributes, struct value *description)
{
    struct value *gids = list_gids(context, port, attributes->gid_tbl_len);
    autovalue struct value *netdevs = list_netdevs(context->device->ibdev_path, port, gids);
    struct value *addresses = value_list();
    struct ifaddrs *entries = nullptr;
    if (getifaddrs(&entries) == 0) {
        for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
            list_add(addresses, describe_address(entry, netdevs, gids));
        freeifaddrs(entries);
    }
    map_set(description, "netdev", value_ref(list_get(netdevs, 0)));
    map_set(description, "gids", gids);
    map_set(description, "addresses", addresses);
}

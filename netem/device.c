#include "device.h"

#include "e2c/netem/offloads.h"

#include "e2c/base/text.h"

#include <errno.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/if_ether.h>
#include <linux/sockios.h>
#include <linux/veth.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

enum { MAX_FEATURES = 256, MAX_MTU = 65535, IPOIB_HEADER = 24 };

[[nodiscard]] static int device_ioctl(const char *name, unsigned long command,
                                      struct ifreq *request)
{
    autoclose int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    snprintf(request->ifr_name, sizeof request->ifr_name, "%s", name);
    return fd < 0 ? -1 : ioctl(fd, command, request);
}

[[nodiscard]] static int run_ethtool_command(const char *name, void *command)
{
    struct ifreq request = {.ifr_data = command};
    return device_ioctl(name, SIOCETHTOOL, &request);
}

int device_find(const char *name, struct device *device, struct error *err)
{
    struct ifreq index = {0}, mtu = {0}, hardware = {0};
    if (device_ioctl(name, SIOCGIFINDEX, &index) < 0 || device_ioctl(name, SIOCGIFMTU, &mtu) < 0 ||
        device_ioctl(name, SIOCGIFHWADDR, &hardware) < 0)
        return error_errno(err, "cannot find the device %s", name);

    int type = hardware.ifr_hwaddr.sa_family;
    if (type == ARPHRD_LOOPBACK) {
        error_set(err, "the node's address is on the loopback device, which e2c does not shape");
        return error_hint(err, "give each node an address of its own, or rehearse --on local");
    }
    *device = (struct device){.index = index.ifr_ifindex,
                              .frame = (unsigned)mtu.ifr_mtu +
                                       (type == ARPHRD_INFINIBAND ? IPOIB_HEADER : ETH_HLEN),
                              .is_ethernet = type == ARPHRD_ETHER};
    snprintf(device->name, sizeof device->name, "%s", name);
    return 0;
}

bool ip_address_is_routable(const struct ip_address *address)
{
    if (address->family == AF_INET)
        return address->bytes[0] != IN_LOOPBACKNET;
    return address->family && !IN6_IS_ADDR_LINKLOCAL(address->bytes) &&
           !IN6_IS_ADDR_LOOPBACK(address->bytes);
}

int list_local_addresses(struct ip_address **addresses, size_t *count, struct error *err)
{
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0)
        return error_errno(err, "cannot list the node's addresses");
    for (const struct ifaddrs *interface = interfaces; interface; interface = interface->ifa_next) {
        struct ip_address address = ip_address_from_sockaddr(interface->ifa_addr, nullptr);
        if (ip_address_is_routable(&address))
            *APPEND(*addresses, *count) = address;
    }
    freeifaddrs(interfaces);
    return 0;
}

struct value *device_get_offloads(const char *name)
{
    static const struct {
        const char *name;
        uint32_t command;
    } offloads[] = {{"tso", ETHTOOL_GTSO},
                    {"gso", ETHTOOL_GGSO},
                    {"gro", ETHTOOL_GGRO},
                    {"tx_checksum", ETHTOOL_GTXCSUM}};

    struct value *map = value_map();
    for (size_t i = 0; i < ARRAY_LEN(offloads); i++) {
        struct ethtool_value query = {.cmd = offloads[i].command};
        if (run_ethtool_command(name, &query) == 0)
            map_set(map, offloads[i].name, value_bool(query.data));
    }
    return map;
}

struct value *device_get_all_offloads(const char *name)
{
    struct value *map = device_get_offloads(name);
    struct ethtool_value query = {.cmd = ETHTOOL_GRXCSUM};
    if (run_ethtool_command(name, &query) == 0)
        map_set(map, "rx_checksum", value_bool(query.data));
    query = (struct ethtool_value){.cmd = ETHTOOL_GSG};
    if (run_ethtool_command(name, &query) == 0)
        map_set(map, "scatter_gather", value_bool(query.data));
    query = (struct ethtool_value){.cmd = ETHTOOL_GFLAGS};
    if (run_ethtool_command(name, &query) == 0)
        map_set(map, "lro", value_bool(query.data & ETH_FLAG_LRO));
    return map;
}

static bool must_disable(const char *feature, bool keep_tcp)
{
    if (text_starts_with(feature, "tx-tcp"))
        return !keep_tcp || strstr(feature, "accecn");
    if (text_equal(feature, "tx-generic-segmentation"))
        return false;
    return text_starts_with(feature, "tx-") &&
           (strstr(feature, "segmentation") || strstr(feature, "gso") || strstr(feature, "sctp"));
}

int device_disable_segmentation_offload(const char *name, bool keep_tcp, struct error *err)
{
    autofree struct ethtool_gstrings *names =
        xcalloc(1, sizeof *names + MAX_FEATURES * ETH_GSTRING_LEN);
    autofree struct ethtool_sfeatures *change =
        xcalloc(1, sizeof *change + MAX_FEATURES / 32 * sizeof change->features[0]);

    *names = (struct ethtool_gstrings){.cmd = ETHTOOL_GSTRINGS, .string_set = ETH_SS_FEATURES};
    if (run_ethtool_command(name, names) < 0)
        return error_errno(err, "cannot list the offloads of %s", name);
    *change = (struct ethtool_sfeatures){.cmd = ETHTOOL_SFEATURES, .size = (names->len + 31) / 32};
    for (uint32_t i = 0; i < names->len; i++) {
        if (must_disable((const char *)names->data + i * ETH_GSTRING_LEN, keep_tcp))
            change->features[i / 32].valid |= 1U << (i % 32);
    }
    if (run_ethtool_command(name, change) < 0)
        return error_errno(err, "cannot turn off the offloads of %s", name);
    return 0;
}

static struct nl_msg *create_link_message(int type, int flags, struct ifinfomsg header,
                                          const char *name)
{
    struct nl_msg *message = netlink_create_message(type, flags, &header, sizeof header);
    nla_put_string(message, IFLA_IFNAME, name);
    return message;
}

[[nodiscard]] static int bring_up_without_address(const struct tc *tc, const char *name,
                                                  struct error *err)
{
    autoerror struct error without_ipv6 = {0};
    struct nl_msg *message = create_link_message(RTM_SETLINK, 0, (struct ifinfomsg){0}, name);
    struct nlattr *families = nla_nest_start(message, IFLA_AF_SPEC);
    struct nlattr *ipv6 = nla_nest_start(message, AF_INET6);
    nla_put_u8(message, IFLA_INET6_ADDR_GEN_MODE, IN6_ADDR_GEN_MODE_NONE);
    nla_nest_end(message, ipv6);
    nla_nest_end(message, families);
    (void)tc_send(tc, message, "keep addresses off a veth", &without_ipv6);

    struct ifinfomsg up = {.ifi_flags = IFF_UP | IFF_NOARP, .ifi_change = IFF_UP | IFF_NOARP};
    message = create_link_message(RTM_SETLINK, 0, up, name);
    nla_put_u32(message, IFLA_MTU, MAX_MTU);
    return tc_send(tc, message, "bring up a veth for the emulator", err);
}

int veth_create(const struct tc *tc, const char *name, const char *peer, struct error *err)
{
    struct ifinfomsg header = {0};
    struct nl_msg *message = create_link_message(RTM_NEWLINK, TC_CREATE, header, name);
    nla_put_u32(message, IFLA_NUM_TX_QUEUES, 1);
    nla_put_u32(message, IFLA_NUM_RX_QUEUES, 1);
    struct nlattr *info = nla_nest_start(message, IFLA_LINKINFO);
    nla_put_string(message, IFLA_INFO_KIND, "veth");
    struct nlattr *data = nla_nest_start(message, IFLA_INFO_DATA);
    struct nlattr *other_end = nla_nest_start(message, VETH_INFO_PEER);
    nlmsg_append(message, &header, sizeof header, NLMSG_ALIGNTO);
    nla_put_string(message, IFLA_IFNAME, peer);
    nla_put_u32(message, IFLA_NUM_TX_QUEUES, 1);
    nla_put_u32(message, IFLA_NUM_RX_QUEUES, 1);
    nla_nest_end(message, other_end);
    nla_nest_end(message, data);
    nla_nest_end(message, info);

    if (tc_send(tc, message, "create a veth for the emulator", err) < 0 ||
        bring_up_without_address(tc, name, err) < 0)
        return -1;
    return bring_up_without_address(tc, peer, err);
}

int veth_delete(const struct tc *tc, const char *name, struct error *err)
{
    if (!if_nametoindex(name))
        return 0;
    return tc_send(tc, create_link_message(RTM_DELLINK, 0, (struct ifinfomsg){0}, name),
                   "remove the emulator's veth", err);
}

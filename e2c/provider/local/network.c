/* Each node's eth0 is a veth whose peer is in the hub, a separate network namespace.
 *
 * The hub routes, and both ends have permanent neighbour entries. Nothing is flooded, and nothing
 * is added to the dynamic neighbour table, which all namespaces share and which holds 1,024 entries
 * by default. With `broadcast` the hub is a bridge instead. */
#include "e2c/base/files.h"
#include "local.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/pkt_sched.h>
#include <linux/veth.h>
#include <net/if.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <string.h>
#include <unistd.h>

/* Fixed interface indexes save a lookup. The kernel is slow to detect the carrier of a veth whose
 * two ends have the same index. */
enum { LOOPBACK = 1, NODE_PORT = 100, BRIDGE = 101, FIRST_HUB_PORT = 1000 };

static const uint8_t hub_mac[MAC_LENGTH] = {0x02, 0, 10, 42, 255, 254};

/* Records the first failure, so that a series of requests needs only one check. */
struct netlink_batch {
    struct nl_sock *socket;
    struct error *err;
    int result;
};

struct ip_prefix {
    uint8_t family;
    uint8_t bits;
    struct in6_addr bytes;
};

static struct ip_prefix parse_ip(const char *text)
{
    bool is_ipv6 = strchr(text, ':');
    struct ip_prefix ip = {.family = is_ipv6 ? AF_INET6 : AF_INET, .bits = is_ipv6 ? 128 : 32};
    inet_pton(ip.family, text, &ip.bytes);
    return ip;
}

static void put_ip(struct nl_msg *message, int attribute, const char *text)
{
    struct ip_prefix ip = parse_ip(text);
    nla_put(message, attribute, ip.bits / 8, &ip.bytes);
}

static struct nl_msg *create_message(int type, int flags, void *header, size_t length)
{
    struct nl_msg *message = nlmsg_alloc_simple(type, flags);
    if (!message || nlmsg_append(message, header, length, NLMSG_ALIGNTO) < 0)
        abort();
    return message;
}

static void submit_message(struct netlink_batch *requests, struct nl_msg *message,
                           const char *operation)
{
    if (requests->result < 0) {
        nlmsg_free(message);
        return;
    }
    int code = nl_send_sync(requests->socket, message);
    if (code >= 0)
        return;
    requests->result = error_set(requests->err, "cannot %s: %s", operation, nl_geterror(code));
    if (code == -NLE_OPNOTSUPP)
        error_hint(requests->err,
                   "the kernel lacks a driver: as root, run 'modprobe -a veth bridge'");
}

static void bring_up(struct netlink_batch *requests, int device)
{
    struct ifinfomsg link = {.ifi_index = device, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    submit_message(requests, create_message(RTM_SETLINK, 0, &link, sizeof link),
                   "bring a device up");
}

static void add_address(struct netlink_batch *requests, int device, const char *address, int prefix,
                        uint32_t flags)
{
    struct ifaddrmsg header = {.ifa_family = parse_ip(address).family,
                               .ifa_prefixlen = (uint8_t)prefix,
                               .ifa_index = (uint32_t)device};
    struct nl_msg *message = create_message(RTM_NEWADDR, NLM_F_CREATE, &header, sizeof header);
    put_ip(message, IFA_LOCAL, address);
    nla_put_u32(message, IFA_FLAGS, flags | (header.ifa_family == AF_INET6 ? IFA_F_NODAD : 0));
    if (header.ifa_family == AF_INET && prefix == NODE_PREFIX)
        put_ip(message, IFA_BROADCAST, NODE_BROADCAST);
    submit_message(requests, message, "add an address");
}

static void add_neighbour(struct netlink_batch *requests, int device, const char *address,
                          const uint8_t *mac)
{
    struct ndmsg header = {
        .ndm_family = parse_ip(address).family, .ndm_ifindex = device, .ndm_state = NUD_PERMANENT};
    struct nl_msg *message =
        create_message(RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_REPLACE, &header, sizeof header);
    put_ip(message, NDA_DST, address);
    nla_put(message, NDA_LLADDR, MAC_LENGTH, mac);
    submit_message(requests, message, "add a neighbour");
}

/* Adds the default route through `address` if `is_default`, else a host route to it. */
static void add_route(struct netlink_batch *requests, int device, const char *address,
                      bool is_default)
{
    struct ip_prefix ip = parse_ip(address);
    struct rtmsg header = {.rtm_family = ip.family,
                           .rtm_dst_len = is_default ? 0 : ip.bits,
                           .rtm_table = RT_TABLE_MAIN,
                           .rtm_protocol = RTPROT_STATIC,
                           .rtm_scope = is_default ? RT_SCOPE_UNIVERSE : RT_SCOPE_LINK,
                           .rtm_type = RTN_UNICAST,
                           .rtm_flags = is_default ? RTNH_F_ONLINK : 0};
    struct nl_msg *message = create_message(RTM_NEWROUTE, NLM_F_CREATE, &header, sizeof header);
    put_ip(message, is_default ? RTA_GATEWAY : RTA_DST, address);
    nla_put_u32(message, RTA_OIF, (uint32_t)device);
    submit_message(requests, message, "add a route");
}

static struct nl_msg *create_link_message(int device, const char *name)
{
    struct ifinfomsg link = {.ifi_index = device, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    struct nl_msg *message =
        create_message(RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, &link, sizeof link);
    nla_put_string(message, IFLA_IFNAME, name);
    nla_put(message, IFLA_ADDRESS, MAC_LENGTH, hub_mac);
    return message;
}

static void add_bridge(struct netlink_batch *requests)
{
    struct nl_msg *message = create_link_message(BRIDGE, "bridge");
    struct nlattr *info = nla_nest_start(message, IFLA_LINKINFO);
    nla_put_string(message, IFLA_INFO_KIND, "bridge");
    struct nlattr *data = nla_nest_start(message, IFLA_INFO_DATA);
    nla_put_u8(message, IFLA_BR_MCAST_SNOOPING, 0);
    nla_nest_end(message, data);
    nla_nest_end(message, info);
    submit_message(requests, message, "make a bridge");
}

/* The peer is created in the sender's network namespace. */
static void add_veth(struct netlink_batch *hub, int port, const struct node_identity *node,
                     bool is_bridged)
{
    struct nl_msg *message = create_link_message(port, node->name);
    if (is_bridged)
        nla_put_u32(message, IFLA_MASTER, BRIDGE);
    struct nlattr *info = nla_nest_start(message, IFLA_LINKINFO);
    nla_put_string(message, IFLA_INFO_KIND, "veth");
    struct nlattr *data = nla_nest_start(message, IFLA_INFO_DATA);
    struct nlattr *peer = nla_nest_start(message, VETH_INFO_PEER);
    struct ifinfomsg link = {.ifi_index = NODE_PORT};
    nlmsg_append(message, &link, sizeof link, NLMSG_ALIGNTO);
    nla_put_string(message, IFLA_IFNAME, NODE_DEVICE);
    nla_put(message, IFLA_ADDRESS, MAC_LENGTH, node->mac);
    nla_put_u32(message, IFLA_NET_NS_PID, (uint32_t)getpid());
    nla_nest_end(message, peer);
    nla_nest_end(message, data);
    nla_nest_end(message, info);
    submit_message(hub, message, "make a veth pair");
}

[[nodiscard]] static int set_sysctl(const char *name, const char *value, struct error *err)
{
    autofree char *path = path_join("/proc/sys/net", name);
    return file_write(path, value, strlen(value), err);
}

/* Disables duplicate address detection and router solicitation, which flood a large network. */
[[nodiscard]] static int disable_ipv6_probing(bool keep_link_local, struct error *err)
{
    if (set_sysctl("ipv6/conf/default/disable_ipv6", "0", err) < 0 ||
        set_sysctl("ipv6/conf/default/accept_dad", "0", err) < 0 ||
        set_sysctl("ipv6/conf/default/router_solicitations", "0", err) < 0)
        return -1;
    return keep_link_local ? 0 : set_sysctl("ipv6/conf/default/addr_gen_mode", "1", err);
}

struct nl_sock *netlink_open(struct error *err)
{
    struct nl_sock *socket = nl_socket_alloc();
    int code = socket ? nl_connect(socket, NETLINK_ROUTE) : -NLE_NOMEM;
    if (code >= 0)
        return socket;
    nl_socket_free(socket);
    error_set(err, "cannot open a routing socket: %s", nl_geterror(code));
    return nullptr;
}

bool network_has_qdisc(const char *kind)
{
    autoerror struct error ignored = {0};
    struct nl_sock *socket = netlink_open(&ignored);
    if (!socket)
        return false;
    bool is_hook = strcmp(kind, "clsact") == 0;
    struct tcmsg header = {.tcm_ifindex = LOOPBACK,
                           .tcm_parent = is_hook ? TC_H_CLSACT : TC_H_ROOT};
    struct nl_msg *message = create_message(RTM_NEWQDISC, NLM_F_CREATE, &header, sizeof header);
    nla_put_string(message, TCA_KIND, kind);
    int code = nl_send_sync(socket, message);
    nl_socket_free(socket);
    return code >= 0 || code == -NLE_INVAL; /* known, but its options are missing */
}

int network_create_hub(const struct hub_config *network, struct error *err)
{
    /* The hub forwards on a bridge too, so that outside addresses fail at once as unreachable. */
    if (set_sysctl("ipv4/ip_forward", "1", err) < 0 ||
        set_sysctl("ipv4/icmp_ratemask", "0", err) < 0)
        return -1;
    if (network->has_ipv6 && (disable_ipv6_probing(false, err) < 0 ||
                              set_sysctl("ipv6/conf/all/forwarding", "1", err) < 0))
        return -1;
    struct netlink_batch hub = {netlink_open(err), err, 0};
    if (!hub.socket)
        return -1;
    bool is_bridged = network->is_bridged;
    bring_up(&hub, LOOPBACK);
    if (is_bridged)
        add_bridge(&hub);
    int device = is_bridged ? BRIDGE : LOOPBACK;
    add_address(&hub, device, NODE_GATEWAY, is_bridged ? NODE_PREFIX : 32, 0);
    if (network->has_ipv6)
        add_address(&hub, device, NODE_GATEWAY6, is_bridged ? NODE_PREFIX6 : 128, 0);
    nl_socket_free(hub.socket);
    return hub.result;
}

int network_open_hub(const char *device, struct error *err)
{
    /* Answer ARP requests for the nodes' addresses at once, with the hub's MAC address. */
    autofree char *proxy_arp_path = xasprintf("ipv4/conf/%s/proxy_arp", device);
    autofree char *delay = xasprintf("ipv4/neigh/%s/proxy_delay", device);
    if (set_sysctl(proxy_arp_path, "1", err) < 0 || set_sysctl(delay, "0", err) < 0)
        return -1;
    /* Unassigned node addresses must not be routed to the machine's network. */
    struct rtmsg header = {.rtm_family = AF_INET,
                           .rtm_dst_len = NODE_PREFIX,
                           .rtm_table = RT_TABLE_MAIN,
                           .rtm_protocol = RTPROT_STATIC,
                           .rtm_type = RTN_UNREACHABLE};
    struct netlink_batch hub = {netlink_open(err), err, 0};
    if (!hub.socket)
        return -1;
    struct nl_msg *message = create_message(RTM_NEWROUTE, NLM_F_CREATE, &header, sizeof header);
    put_ip(message, RTA_DST, "10.42.0.0");
    nla_put_u32(message, RTA_PRIORITY, 1); /* after a bridge's own route */
    submit_message(&hub, message, "add a route");
    nl_socket_free(hub.socket);
    return hub.result;
}

int network_join(const struct hub_config *network, struct nl_sock *hub_socket, size_t index,
                 struct error *err)
{
    unsigned long groups = ids_count_groups();
    autofree char *ping_group_range =
        xasprintf("0 %lu", groups > INT32_MAX ? INT32_MAX : groups - 1);
    if (set_sysctl("ipv4/ping_group_range", ping_group_range, err) < 0 ||
        (network->has_ipv6 && disable_ipv6_probing(network->is_bridged, err) < 0))
        return -1;
    struct node_identity identity = layout_get_identity(index);
    int port = FIRST_HUB_PORT + (int)index;
    struct netlink_batch hub = {hub_socket, err, 0};
    add_veth(&hub, port, &identity, network->is_bridged);
    struct netlink_batch node = {hub.result < 0 ? nullptr : netlink_open(err), err, 0};
    if (!node.socket)
        return -1;
    bring_up(&node, LOOPBACK);
    bring_up(&node, NODE_PORT);
    for (int is_ipv6 = 0; is_ipv6 <= network->has_ipv6; is_ipv6++) {
        const char *address = is_ipv6 ? identity.address6 : identity.address;
        const char *gateway = is_ipv6 ? NODE_GATEWAY6 : NODE_GATEWAY;
        /* Programs see one subnet either way, but on a routed hub no peer is on the link. */
        add_address(&node, NODE_PORT, address, is_ipv6 ? NODE_PREFIX6 : NODE_PREFIX,
                    network->is_bridged ? 0 : IFA_F_NOPREFIXROUTE);
        add_neighbour(&node, NODE_PORT, gateway, hub_mac);
        add_route(&node, NODE_PORT, gateway, true);
        if (!network->is_bridged) {
            add_neighbour(&hub, port, address, identity.mac);
            add_route(&hub, port, address, false);
        }
    }
    nl_socket_free(node.socket);
    return node.result < 0 ? -1 : hub.result;
}

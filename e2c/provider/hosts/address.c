#include "hosts.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"

#include <arpa/inet.h>
#include <string.h>

#define INTERFACE_EACH(interface, handshake)                                                       \
    for (const struct interface_address *interface = (handshake)->interfaces;                      \
         (interface) && (interface) < (handshake)->interfaces + (handshake)->interfaces_count;     \
         (interface)++)

[[nodiscard]] static bool parse_address(const char *text, struct subnet *subnet)
{
    *subnet = (struct subnet){.family = text && strchr(text, ':') ? AF_INET6 : AF_INET};
    subnet->prefix = subnet->family == AF_INET ? 32 : 128;
    return text && inet_pton(subnet->family, text, subnet->bytes) == 1;
}

int subnet_parse(const char *text, struct subnet *subnet, struct error *err)
{
    const char *slash = strchr(text, '/');
    autofree char *address = slash ? xstrndup(text, (size_t)(slash - text)) : nullptr;
    if (slash && parse_address(address, subnet)) {
        char *end = nullptr;
        long prefix = strtol(slash + 1, &end, 10);
        if (end != slash + 1 && !*end && prefix >= 0 && prefix <= subnet->prefix) {
            subnet->prefix = (int)prefix;
            return 0;
        }
    }
    error_set(err, "'%s' is not a network", text);
    return error_hint(err, "write an address and a prefix length, such as 10.0.0.0/24");
}

static bool subnet_contains(const struct subnet *subnet, const char *text)
{
    struct subnet address;
    if (!parse_address(text, &address) || address.family != subnet->family)
        return false;
    size_t full_bytes = (size_t)subnet->prefix / 8;
    int rest = subnet->prefix % 8;
    return memcmp(address.bytes, subnet->bytes, full_bytes) == 0 &&
           (rest == 0 ||
            (address.bytes[full_bytes] ^ subnet->bytes[full_bytes]) >> (8 - rest) == 0);
}

static const struct interface_address *find_in_subnet(const struct handshake_info *handshake,
                                                      const struct subnet *subnet)
{
    INTERFACE_EACH (interface, handshake)
        if (subnet_contains(subnet, interface->address))
            return interface;
    return nullptr;
}

static const char *get_device_address(const struct handshake_info *handshake, const char *device,
                                      int family)
{
    INTERFACE_EACH (interface, handshake)
        if (text_equal(interface->device, device) && interface->family == family)
            return interface->address;
    return nullptr;
}

static void assign_addresses(struct node *node, const struct handshake_info *handshake,
                             const struct interface_address *selected)
{
    const char *device = selected->device;
    const char *address = selected->address;
    bool is_ipv6 = selected->family == 6;
    node->device = xstrdup(device);
    node->address = xstrdup(address);
    node->address6 = xstrdup(is_ipv6 ? address : get_device_address(handshake, device, 6));
}

static int set_no_address_error(const struct node *node, const struct handshake_info *handshake,
                                const struct value *network, struct error *err)
{
    autobuffer struct buffer address_list = {0};
    INTERFACE_EACH (interface, handshake) {
        struct subnet address;
        if (parse_address(interface->address, &address))
            buffer_printf(&address_list, " %s/%d", interface->address, interface->prefix);
    }
    error_at(err, network->location, "%s has no address in %s", node->name,
             value_get_text(network));
    error_hint(err, "it has:%s", address_list.length ? address_list.data : " none but loopback");
    return error_status(err, STATUS_TESTBED);
}

/* Bridges for containers and guests have the same address on every machine. */
static bool is_unique(const struct value *use_counts, const struct interface_address *interface)
{
    return map_get_int(use_counts, interface->address, 0) == 1;
}

static struct value *count_address_uses(const struct handshake_info *handshakes, size_t node_count)
{
    struct value *use_counts = value_map();
    for (size_t i = 0; i < node_count; i++) {
        INTERFACE_EACH (interface, &handshakes[i]) {
            const char *address = interface->address;
            map_set(use_counts, address, value_int(map_get_int(use_counts, address, 0) + 1));
        }
    }
    return use_counts;
}

/* Prefers an address that is unique to the machine, then IPv4 over IPv6, then the `listed`
 * address. */
static const struct interface_address *
choose_default_interface(const char *listed, const struct handshake_info *handshake,
                         const struct value *use_counts)
{
    const struct interface_address *best = nullptr;
    int best_score = -1;
    INTERFACE_EACH (interface, handshake) {
        struct subnet address;
        if (!parse_address(interface->address, &address))
            continue;
        int score = 4 * is_unique(use_counts, interface) + 2 * (address.family == AF_INET) +
                    subnet_contains(&address, listed);
        if (score > best_score) {
            best = interface;
            best_score = score;
        }
    }
    return best;
}

static void report_other_networks(struct node *const *nodes,
                                  const struct handshake_info *handshakes, size_t node_count,
                                  const struct value *use_counts)
{
    for (size_t i = 0; i < node_count; i++) {
        INTERFACE_EACH (interface, &handshakes[i]) {
            if (is_unique(use_counts, interface) && interface->family == 4 &&
                !text_equal(interface->device, nodes[i]->device)) {
                autofree char *text =
                    xasprintf("%s is on several networks; the experiment uses its address %s",
                              nodes[i]->name, nodes[i]->address);
                event_message("note", (struct source_location){0}, text,
                              "choose one with `network: CIDR` under `hosts`");
                return;
            }
        }
    }
}

int hosts_choose_addresses(struct node *const *nodes, const struct handshake_info *handshakes,
                           size_t node_count, const struct value *network, struct error *err)
{
    struct subnet subnet = {0};
    if (value_get_text(network) && subnet_parse(value_get_text(network), &subnet, err) < 0)
        return -1;
    autovalue struct value *use_counts = count_address_uses(handshakes, node_count);
    for (size_t i = 0; i < node_count; i++) {
        const struct handshake_info *handshake = &handshakes[i];
        const struct interface_address *selected =
            subnet.family ? find_in_subnet(handshake, &subnet)
                          : choose_default_interface(nodes[i]->name, handshake, use_counts);
        if (!selected && subnet.family)
            return set_no_address_error(nodes[i], handshake, network, err);
        if (selected) {
            assign_addresses(nodes[i], handshake, selected);
        } else {
            nodes[i]->address = xstrdup("127.0.0.1");
            nodes[i]->device = xstrdup("lo");
        }
    }
    if (!subnet.family && node_count > 1)
        report_other_networks(nodes, handshakes, node_count, use_counts);
    return 0;
}

#include "../../e2c/provider/hosts/hosts.h"
#include "../../e2c/transport/ssh/route.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <criterion/criterion.h>
#include <string.h>
#include <unistd.h>

[[nodiscard]] static struct route *create_route(const char *config, const char *host,
                                                const char *gateway, struct error *err)
{
    char path[] = "/tmp/e2c-ssh-config-XXXXXX";
    autoclose int fd = mkstemp(path);
    cr_assert_eq(write_all(fd, config, strlen(config)), 0);
    struct route *route = route_create(
        &(struct ssh_endpoint){.host = host, .config_path = path, .gateway = gateway}, err);
    unlink(path);
    return route;
}

/* `expected` lists the hops from the node back to the controller. */
static void check_route(const char *config, const char *host, const char *gateway,
                        const char *expected)
{
    autoerror struct error err = {0};
    scoped(route) struct route *route = create_route(config, host, gateway, &err);
    autobuffer struct buffer hops = {0};
    for (const struct route *hop = route; hop; hop = hop->gateway)
        buffer_printf(&hops, "%s%s", hops.length ? " " : "", hop->label);
    cr_expect_str_eq(route ? hops.data : err.message, expected);
}

Test(ssh, addresses)
{
    check_route("User u", "n1", nullptr, "u@n1");
    check_route("User u\nPort 2", "ssh://me@corp@n1:2222", nullptr, "me@corp@n1:2222");
    check_route("User u", "fd00::1", nullptr, "u@fd00::1");
    check_route("User u", "[fd00::1]:23", nullptr, "u@[fd00::1]:23");
    const char *bad[] = {"",     "@n",     "u@",  "n:",   "n:0", "n:2x",
                         "[::1", "[::1]x", "a b", "$(x)", "../x"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
        autoerror struct error err = {0};
        autoaddress struct ssh_address address = {0};
        cr_expect_eq(ssh_address_parse(bad[i], &address, &err), -1, "%s", bad[i]);
    }
}

Test(ssh, the_first_setting_wins)
{
    const char *config = "Host a* !ab\r\n  HOSTNAME = %h.lan # why\r\n  user \"x\"\r\n"
                         "Match host *.lan !user y\n Port 5\n"
                         "Match final host b\n Port 6\n"
                         "Host *\n User z\n";
    check_route(config, "aa", nullptr, "x@aa.lan:5");
    check_route(config, "y@aa", nullptr, "y@aa.lan");
    check_route(config, "ab", nullptr, "z@ab");
    check_route(config, "b", nullptr, "z@b:6");
}

Test(ssh, jumps)
{
    check_route("User u\nProxyJump a,v@b:2", "n", nullptr, "the gateways to u@a lead in a circle");
    check_route("User u\nHost n\nProxyJump a,v@b:2", "n", nullptr, "u@n v@b:2 u@a");
    check_route("User u\nProxyJump gw", "n", nullptr, "u@n u@gw");
    check_route("User u\nHost n\nProxyJump a", "n", "b", "u@n u@b");
    check_route("User u\nProxyCommand x\nProxyJump a", "n", nullptr, "u@n");
    check_route("User u\nHost n\nProxyJump none\nHost *\nProxyJump a", "n", nullptr, "u@n");
}

Test(ssh, mistakes_in_the_config_have_their_line)
{
    const char *configs[] = {"\nPort x", "\nUser \"u", "\nUser", "\nMatch host"};
    for (size_t i = 0; i < ARRAY_LEN(configs); i++) {
        autoerror struct error err = {0};
        scoped(route) struct route *route = create_route(configs[i], "n", nullptr, &err);
        cr_expect(!route && err.location.line == 2, "%s", configs[i]);
    }
}

static struct interface_address create_interface(const char *device, const char *address)
{
    return (struct interface_address){
        .device = device, .address = address, .family = strchr(address, ':') ? 6 : 4};
}

static void check_addresses(const char *network, const char *expected)
{
    struct node *nodes[] = {node_create("a"), node_create("10.0.1.130")};
    const struct interface_address interfaces[][4] = {
        {create_interface("docker0", "172.17.0.1"), create_interface("eth1", "fd00::1"),
         create_interface("eth0", "10.0.0.1"), create_interface("eth1", "10.0.1.129")},
        {create_interface("docker0", "172.17.0.1"), create_interface("eth1", "fd00::2"),
         create_interface("eth0", "10.0.0.2"), create_interface("eth1", "10.0.1.130")}};
    const struct handshake_info handshakes[] = {
        {.interfaces = interfaces[0], .interfaces_count = 4},
        {.interfaces = interfaces[1], .interfaces_count = 4}};
    autovalue struct value *setting = value_string(network);
    autoerror struct error err = {0};
    autobuffer struct buffer selected = {0};
    int result = hosts_choose_addresses(nodes, handshakes, ARRAY_LEN(nodes), setting, &err);
    for (size_t i = 0; i < ARRAY_LEN(nodes); i++) {
        if (result == 0)
            buffer_printf(&selected, "%s %s %s;", nodes[i]->device, nodes[i]->address,
                          nodes[i]->address6 ? nodes[i]->address6 : "-");
        node_destroy(nodes[i]);
    }
    cr_expect_str_eq(result == 0 ? selected.data : err.message, expected);
}

Test(ssh, experiment_addresses)
{
    check_addresses(nullptr, "eth0 10.0.0.1 -;eth1 10.0.1.130 fd00::2;");
    check_addresses("10.0.1.128/25", "eth1 10.0.1.129 fd00::1;eth1 10.0.1.130 fd00::2;");
    check_addresses("fd00::/8", "eth1 fd00::1 fd00::1;eth1 fd00::2 fd00::2;");
    check_addresses("10.0.1.0/25", "a has no address in 10.0.1.0/25");
}

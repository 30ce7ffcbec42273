/* Synthetic devices, modelled on a testbed node with one card for control and one for
 * experiments. */
#include "../../e2c/engine/rdma/choice.h"

#include "e2c/base/yaml.h"

#include <criterion/criterion.h>
#include <string.h>

#define DEVICE(name, state, addresses)                                                             \
    "- {name: " name ", ports: [{port: 1, state: " state ", addresses: [" addresses "]}]}\n"
#define CONTROL                                                                                    \
    DEVICE("mlx5_0", "active", "{address: 192.0.2.1, netdev: eno1, default_route: true}")
#define FIRST(state) DEVICE("mlx5_2", state, "{address: 10.1.0.1, netdev: ens1}")
#define SECOND DEVICE("mlx5_3", "active", "{address: 10.2.0.1, netdev: ens2}")

/* `outcome` is the expected address, or a substring of the expected error. */
static void expect_choice(const char *devices, const char *address, const char *expected,
                          const char *outcome)
{
    autoerror struct error err = {0};
    autovalue struct value *list = value_from_yaml(devices, strlen(devices), &err);
    autofree char *node_address = xstrdup(address);
    autovalue struct value *selected =
        rdma_choose_port(&(struct node){.address = node_address}, list, expected, &err);
    const char *actual = selected ? map_get_text(selected, "address") ?: "no address" : err.message;
    bool expects_error = strchr(outcome, ' ') != nullptr;
    cr_expect(strstr(actual, outcome) && expects_error == !selected, "%s, not %s", actual, outcome);
}

Test(rdma_choice, avoids_the_control_network)
{
    expect_choice(CONTROL FIRST("active"), "192.0.2.1", nullptr, "10.1.0.1");
    expect_choice(CONTROL FIRST("down"), "192.0.2.1", nullptr, "mlx5_2:1 is down");
    expect_choice(CONTROL, "10.9.0.1", nullptr, "control network");
    expect_choice(CONTROL FIRST("active"), "10.1.0.1", "mlx5_0", "control network");
    expect_choice(CONTROL, "192.0.2.1", nullptr, "192.0.2.1");
}

Test(rdma_choice, needs_a_name_among_equals)
{
    expect_choice(FIRST("active") SECOND, "10.2.0.1", nullptr, "10.2.0.1");
    expect_choice(FIRST("active") SECOND, "10.9.0.1", nullptr, "several RDMA ports");
    expect_choice(FIRST("down") SECOND, "10.9.0.1", nullptr, "10.2.0.1");
    expect_choice(FIRST("active") SECOND, "10.2.0.1", "mlx5_2:1", "10.1.0.1");
    expect_choice(FIRST("active") SECOND, "10.9.0.1", "ens2", "10.2.0.1");
    expect_choice(FIRST("active") SECOND, "10.9.0.1", "2", "no RDMA port '2'");
}

Test(rdma_choice, reports_why_a_port_is_unusable)
{
    expect_choice(FIRST("init"), "10.1.0.1", nullptr, "is not active");
    expect_choice("- {name: mlx5_0, error: Permission denied, ports: []}", "10.1.0.1", nullptr,
                  "cannot open the RDMA device");
}

/* Read by <infiniband/verbs.h>, which then registers every provider before main(). */
#define RDMA_STATIC_PROVIDERS all
#include "rdma.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>

struct ibv_context *rdma_device_open(const char *name, struct error *err)
{
    struct ibv_device **devices = ibv_get_device_list(nullptr);
    struct ibv_context *context = nullptr;
    errno = ENODEV;
    for (size_t i = 0; devices && devices[i] && !context; i++) {
        if (text_equal(ibv_get_device_name(devices[i]), name))
            context = ibv_open_device(devices[i]);
    }
    if (!context)
        error_errno(err, "cannot open the RDMA device %s", name ?: "");
    if (devices)
        ibv_free_device_list(devices);
    return context;
}

static const char *get_state_name(enum ibv_port_state state)
{
    static const char *const names[] = {[IBV_PORT_DOWN] = "down",
                                        [IBV_PORT_INIT] = "init",
                                        [IBV_PORT_ARMED] = "armed",
                                        [IBV_PORT_ACTIVE] = "active",
                                        [IBV_PORT_ACTIVE_DEFER] = "active"};
    return (size_t)state < ARRAY_LEN(names) && names[state] ? names[state] : "unknown";
}

static struct value *describe_port(struct ibv_context *context, uint8_t port)
{
    struct ibv_port_attr attributes = {0};
    if (ibv_query_port(context, port, &attributes) != 0)
        return MAP({"port", value_int(port)}, {"state", value_string("unknown")});
    bool is_ethernet = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
    struct value *description =
        MAP({"port", value_int(port)}, {"state", value_string(get_state_name(attributes.state))},
            {"link_layer", value_string(is_ethernet ? "ethernet" : "infiniband")},
            {"mtu", value_int(128 << attributes.active_mtu)},
            {"max_mtu", value_int(128 << attributes.max_mtu)},
            {"lid", is_ethernet ? nullptr : value_int(attributes.lid)});
    rdma_describe_addresses(context, port, &attributes, description);
    return description;
}

static void add_device_attributes(struct ibv_device *device, struct value *description)
{
    struct value *ports = value_list();
    struct ibv_device_attr attributes;
    struct ibv_context *context = ibv_open_device(device);
    int code = context ? ibv_query_device(context, &attributes) : errno;
    if (context && code == 0) {
        map_set(description, "firmware", value_string(attributes.fw_ver));
        for (int port = 1; port <= attributes.phys_port_cnt; port++)
            list_add(ports, describe_port(context, (uint8_t)port));
    } else {
        map_set(description, "error", value_string(strerror(code)));
    }
    map_set(description, "ports", ports);
    if (context)
        ibv_close_device(context);
}

static struct value *describe_device(struct ibv_device *device)
{
    /* Soft-RoCE and Soft-iWARP sit on no bus. */
    autofree char *bus_device = path_join(device->ibdev_path, "device");
    autofree char *parent = path_join(device->ibdev_path, "parent");
    bool is_iwarp = device->transport_type == IBV_TRANSPORT_IWARP;
    struct value *description =
        MAP({"name", value_string(ibv_get_device_name(device))},
            {"guid", value_printf("%016" PRIx64, be64toh(ibv_get_device_guid(device)))},
            {"transport", value_string(is_iwarp ? "iwarp" : "infiniband")},
            {"software", value_bool(path_exists(parent) || !path_exists(bus_device))});
    add_device_attributes(device, description);
    return description;
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp((*(struct ibv_device *const *)a)->name,
                      (*(struct ibv_device *const *)b)->name);
}

struct value *rdma_describe_devices(void)
{
    struct value *described = value_list();
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    if (!devices)
        return described;
    qsort(devices, (size_t)count, sizeof *devices, compare_names);
    for (int i = 0; i < count; i++)
        list_add(described, describe_device(devices[i]));
    ibv_free_device_list(devices);
    return described;
}

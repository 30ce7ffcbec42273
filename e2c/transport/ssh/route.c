#include "route.h"

#include "e2c/base/text.h"

#include <string.h>

enum { HOP_LIMIT = 8, DEFAULT_TIMEOUT_S = 20 };

[[nodiscard]] static int read_number(const struct value *settings, const char *keyword,
                                     long *number, struct error *err)
{
    const char *text = config_get_text(settings, keyword);
    if (!text || config_equals(settings, keyword, "none"))
        return 0;
    char *end = nullptr;
    *number = strtol(text, &end, 10);
    bool is_time = !text_equal(keyword, "port");
    if (is_time && (*end == 's' || *end == 'm'))
        *number *= *end++ == 'm' ? 60 : 1;
    if (end == text || *end || *number < !is_time || *number > 65535)
        return error_at(err, map_get(settings, keyword)->location, "'%s' is not a valid %s", text,
                        is_time ? "time" : "port");
    return 0;
}

[[nodiscard]] static struct route *create_direct_route(const char *destination, const char *user,
                                                       const char *config, struct error *err)
{
    autoaddress struct ssh_address address = {0};
    if (ssh_address_parse(destination, &address, err) < 0)
        return nullptr;
    if (!address.user)
        address.user = xstrdup(user);
    autovalue struct value *settings = config_resolve(config, &address, err);
    long port = 22;
    long timeout_s = 0;
    if (!settings || read_number(settings, "port", &port, err) < 0 ||
        read_number(settings, "connecttimeout", &timeout_s, err) < 0)
        return nullptr;

    struct route *route = xcalloc(1, sizeof *route);
    route->user = config_get_text(settings, "user");
    route->hostname = config_get_text(settings, "hostname");
    route->port = (int)port;
    route->timeout_s = timeout_s ? (double)timeout_s : DEFAULT_TIMEOUT_S;
    if (port == 22)
        route->label = xasprintf("%s@%s", route->user, route->hostname);
    else if (strchr(route->hostname, ':'))
        route->label = xasprintf("%s@[%s]:%ld", route->user, route->hostname, port);
    else
        route->label = xasprintf("%s@%s:%ld", route->user, route->hostname, port);
    route->settings = STEAL(settings);
    return route;
}

/* Prepends the gateways `hops` to `route`; NULL means its own ProxyJump. As in OpenSSH, only the
 * first hop of a list follows its own ProxyJump. */
[[nodiscard]] static int add_gateways(struct route *route, const char *hops, const char *config,
                                      int depth, struct error *err)
{
    bool is_from_config = !hops;
    if (!hops)
        hops = config_get_text(route->settings, "proxyjump");
    if (!hops || strcasecmp(hops, "none") == 0)
        return 0;
    if (depth >= HOP_LIMIT) {
        error_set(err, "the gateways to %s lead in a circle", route->label);
        return error_hint(err, "give the first of them 'ProxyJump none' in ssh_config");
    }
    autofree char *expanded = config_expand(route->settings, hops);
    char *comma = strrchr(expanded, ',');
    if (comma)
        *comma = '\0';
    autofree char *last = text_trim(comma ? comma + 1 : expanded);
    scoped(route) struct route *gateway = create_direct_route(last, nullptr, config, err);
    if (!gateway)
        return -1;
    /* `Host *` with ProxyJump also matches the gateway itself. */
    if (is_from_config && depth > 0 && !comma && text_equal(gateway->hostname, route->hostname) &&
        gateway->port == route->port)
        return 0;
    route->gateway = STEAL(gateway);
    return add_gateways(route->gateway, comma ? expanded : nullptr, config, depth + 1, err);
}

struct route *route_create(const struct ssh_endpoint *endpoint, struct error *err)
{
    const char *config = endpoint->config_path;
    scoped(route) struct route *route =
        create_direct_route(endpoint->host, endpoint->user, config, err);
    if (!route || add_gateways(route, endpoint->gateway, config, 0, err) < 0)
        return nullptr;
    route->known_hosts_file = xstrdup(endpoint->known_hosts_path);
    for (struct route *hop = route; hop; hop = hop->gateway)
        hop->identity = xstrdup(endpoint->identity_path);
    return STEAL(route);
}

struct route *route_copy(const struct route *route)
{
    struct route *copy = xmalloc(sizeof *copy);
    *copy = *route;
    copy->settings = value_ref(route->settings);
    copy->label = xstrdup(route->label);
    copy->identity = xstrdup(route->identity);
    copy->known_hosts_file = xstrdup(route->known_hosts_file);
    copy->gateway = route->gateway ? route_copy(route->gateway) : nullptr;
    return copy;
}

void route_destroy(struct route *route)
{
    if (!route)
        return;
    route_destroy(route->gateway);
    value_unref(route->settings);
    free(route->label);
    free(route->identity);
    free(route->known_hosts_file);
    free(route);
}

bool route_equal(const struct route *a, const struct route *b)
{
    if (!a || !b)
        return a == b;
    return value_equal(a->settings, b->settings) && route_equal(a->gateway, b->gateway);
}

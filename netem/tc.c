#include "tc.h"

#include <errno.h>
#include <netlink/netlink.h>
#include <string.h>
#include <sys/param.h>

int tc_open(struct tc *tc, int ifindex, const char *device, struct error *err)
{
    static const int on = 1;
    *tc = (struct tc){.socket = nl_socket_alloc(), .ifindex = ifindex, .device = device};
    int status = tc->socket ? nl_connect(tc->socket, NETLINK_ROUTE) : -NLE_NOMEM;
    if (status < 0)
        return error_set(err, "cannot open a netlink socket: %s", nl_geterror(status));

    /* Both only improve error messages, and old kernels lack them. */
    setsockopt(nl_socket_get_fd(tc->socket), SOL_NETLINK, NETLINK_EXT_ACK, &on, sizeof on);
    setsockopt(nl_socket_get_fd(tc->socket), SOL_NETLINK, NETLINK_CAP_ACK, &on, sizeof on);
    nl_socket_set_msg_buf_size(tc->socket, 32768);
    nl_socket_disable_auto_ack(tc->socket);
    return 0;
}

void tc_close(struct tc *tc)
{
    nl_socket_free(tc->socket);
    tc->socket = nullptr;
}

struct nl_msg *netlink_create_message(int type, int flags, const void *header, size_t size)
{
    /* A message has one page of capacity, and the largest one here uses a quarter. */
    struct nl_msg *message = nlmsg_alloc_simple(type, flags);
    if (!message || nlmsg_append(message, (void *)header, size, NLMSG_ALIGNTO) < 0)
        abort();
    return message;
}

struct nl_msg *tc_create_message(const struct tc *tc, int type, int flags,
                                 struct tc_position position, const char *kind)
{
    struct tcmsg header = {.tcm_ifindex = tc->ifindex,
                           .tcm_parent = position.parent,
                           .tcm_handle = position.handle,
                           .tcm_info = position.info};
    struct nl_msg *message = netlink_create_message(type, flags, &header, sizeof header);
    if (kind)
        nla_put_string(message, TCA_KIND, kind);
    return message;
}

[[nodiscard]] static int read_ack(struct nlmsghdr *reply, struct error *err)
{
    const struct nlmsgerr *verdict = nlmsg_data(reply);
    const int extended_ack_flags = NLM_F_ACK_TLVS | NLM_F_CAPPED;
    if (verdict->error == 0)
        return 0;

    struct nlattr *words = (reply->nlmsg_flags & extended_ack_flags) == extended_ack_flags
                               ? nlmsg_find_attr(reply, sizeof *verdict, NLMSGERR_ATTR_MSG)
                               : nullptr;
    error_set(err, "%s", words ? nla_get_string(words) : strerror(-verdict->error));
    err->code = -verdict->error;
    return -1;
}

static void visit_reply(const struct tc *tc, struct nlmsghdr *reply, tc_visitor *visit,
                        void *context)
{
    struct nlattr *attributes[TCA_MAX + 1];
    const struct tcmsg *header = nlmsg_data(reply);
    if (nlmsg_parse(reply, sizeof *header, attributes, TCA_MAX, nullptr) < 0 ||
        !attributes[TCA_KIND] || header->tcm_ifindex != tc->ifindex)
        return;

    struct tc_object object = {
        .position = {header->tcm_parent, header->tcm_handle, header->tcm_info},
        .kind = nla_get_string(attributes[TCA_KIND]),
        .options = attributes[TCA_OPTIONS]};
    attribute_copy(&object.stats, sizeof object.stats, attributes[TCA_STATS]);
    visit(&object, context);
}

[[nodiscard]] static int send_and_receive(const struct tc *tc, struct nl_msg *message,
                                          tc_visitor *visit, void *context, struct error *err)
{
    int length = tc->socket ? nl_send_auto(tc->socket, message) : 0;
    nlmsg_free(message);
    if (!tc->socket)
        return 0;

    while (length >= 0) {
        autofree unsigned char *bytes = nullptr;
        struct sockaddr_nl sender;
        length = nl_recv(tc->socket, &sender, &bytes, nullptr);
        int left = length;
        for (struct nlmsghdr *reply = (void *)bytes; left > 0 && nlmsg_ok(reply, left);
             reply = nlmsg_next(reply, &left)) {
            if (reply->nlmsg_type == NLMSG_DONE)
                return 0;
            if (reply->nlmsg_type == NLMSG_ERROR)
                return read_ack(reply, err);
            if (visit)
                visit_reply(tc, reply, visit, context);
        }
    }
    return error_set(err, "netlink: %s", nl_geterror(length));
}

int tc_send(const struct tc *tc, struct nl_msg *message, const char *operation, struct error *err)
{
    nlmsg_hdr(message)->nlmsg_flags |= NLM_F_ACK;
    if (send_and_receive(tc, message, nullptr, nullptr, err) == 0)
        return 0;
    if (err->code == EPERM)
        error_hint(err, "shaping needs root, with CAP_NET_ADMIN if the node is a container");
    return error_wrap(err, "cannot %s on %s", operation, tc->device);
}

int tc_delete(const struct tc *tc, int type, struct tc_position position, struct error *err)
{
    if (tc_send(tc, tc_create_message(tc, type, 0, position, nullptr), "remove the shaping", err) ==
        0)
        return 0;
    if (err->code != ENOENT && err->code != ENODEV && err->code != EINVAL)
        return -1;
    error_clear(err);
    return 0;
}

void tc_append_script(const struct tc *tc, const char *format, ...)
{
    if (!tc->script)
        return;
    va_list args;
    va_start(args, format);
    autofree char *text = xvasprintf(format, args);
    va_end(args);
    buffer_add_text(tc->script, text);
}

int tc_dump(const struct tc *tc, int type, uint32_t parent, tc_visitor *visit, void *context,
            struct error *err)
{
    struct nl_msg *message =
        tc_create_message(tc, type, NLM_F_DUMP, (struct tc_position){parent}, nullptr);
    if (send_and_receive(tc, message, visit, context, err) < 0)
        return error_wrap(err, "cannot read the traffic control of %s", tc->device);
    return 0;
}

void attribute_copy(void *to, size_t size, const struct nlattr *attribute)
{
    memset(to, 0, size);
    if (attribute)
        memcpy(to, nla_data(attribute), MIN(size, (size_t)nla_len(attribute)));
}

uint64_t attribute_get_u64(const struct nlattr *attribute, uint64_t fallback)
{
    return attribute ? nla_get_u64(attribute) : fallback;
}

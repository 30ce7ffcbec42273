/* Traffic control on one device, through raw libnl messages. libnl's typed objects are not used:
 * they store netem's values in 32 bits, and cannot restore a qdisc exactly. */
#pragma once

#include "e2c/base/value.h"

#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <netlink/attr.h>
#include <netlink/msg.h>

struct tc {
    struct nl_sock *socket; /* NULL for a dry run, in which every call succeeds */
    int ifindex;
    const char *device;
    struct buffer *script; /* if set, each message's equivalent tc command is appended */
};

[[nodiscard]] int tc_open(struct tc *tc, int ifindex, const char *device, struct error *err);
void tc_close(struct tc *tc);

#define TC_CREATE (NLM_F_CREATE | NLM_F_EXCL)
#define TC_HANDLE(major, minor) ((uint32_t)(major) << 16 | (uint32_t)(minor))

/* The position of a qdisc, class or filter. */
struct tc_position {
    uint32_t parent;
    uint32_t handle;
    uint32_t info; /* a filter's priority and protocol */
};

NEVER_NULL struct nl_msg *netlink_create_message(int type, int flags, const void *header,
                                                 size_t size);
NEVER_NULL struct nl_msg *tc_create_message(const struct tc *tc, int type, int flags,
                                            struct tc_position position, const char *kind);

/* Sends `message` and takes ownership of it. If the kernel rejects it, `err` has its errno in
 * `code`, and its message. */
[[nodiscard]] int tc_send(const struct tc *tc, struct nl_msg *message, const char *operation,
                          struct error *err);

/* Succeeds if the object or its device does not exist. */
[[nodiscard]] int tc_delete(const struct tc *tc, int type, struct tc_position position,
                            struct error *err);

PRINTF_LIKE(2) void tc_append_script(const struct tc *tc, const char *format, ...);

/* One qdisc, class or filter of the device; valid only during the callback. */
struct tc_object {
    struct tc_position position;
    const char *kind;
    struct nlattr *options; /* or NULL */
    struct tc_stats stats;
};

typedef void tc_visitor(const struct tc_object *object, void *context);
[[nodiscard]] int tc_dump(const struct tc *tc, int type, uint32_t parent, tc_visitor *visit,
                          void *context, struct error *err);

/* Zeroes `size` bytes at `to`, and copies `attribute`, which may be NULL or shorter, into them. */
void attribute_copy(void *to, size_t size, const struct nlattr *attribute);
uint64_t attribute_get_u64(const struct nlattr *attribute, uint64_t fallback);

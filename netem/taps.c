#include "taps.h"

#include "e2c/base/text.h"

#include <linux/filter.h>
#include <linux/if_ether.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/ioctl.h>

static const struct tc_position hook_position = {TC_H_CLSACT, TC_H_MAKE(TC_H_CLSACT, 0)};

static struct ifreq get_tap_name(const struct tc *tc, enum tap tap)
{
    struct ifreq name = {0};
    snprintf(name.ifr_name, sizeof name.ifr_name, "e2c%x%c", (unsigned)tc->ifindex,
             tap == TAP_WHOLE ? 'w' : 's');
    return name;
}

static void read_hook(const struct tc_object *object, void *context)
{
    if (object->position.parent == TC_H_CLSACT)
        *(const char **)context = text_equal(object->kind, "clsact") ? "clsact" : "ingress";
}

int taps_find_hook(const struct tc *tc, bool *has_hook, struct error *err)
{
    const char *kind = nullptr;
    if (tc_dump(tc, RTM_GETQDISC, 0, read_hook, &kind, err) < 0)
        return -1;
    *has_hook = kind;
    if (!text_equal(kind, "ingress"))
        return 0;
    error_set(err, "%s has an ingress qdisc, where the user-space emulator needs clsact",
              tc->device);
    return error_hint(err, "replace it with a clsact qdisc, which takes the same filters");
}

/* u32 can match a mark only with a kernel option that is often off. */
[[nodiscard]] static int pass_relayed_packets(const struct tc *tc, struct error *err)
{
    static const struct sock_filter program[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_MARK),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, RELAY_MARK, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct tc_position position = {EGRESS_HOOK, 0, TC_HANDLE(RELAY_PRIORITY, htons(ETH_P_ALL))};
    struct nl_msg *message = tc_create_message(tc, RTM_NEWTFILTER, TC_CREATE, position, "bpf");
    struct nlattr *options = nla_nest_start(message, TCA_OPTIONS);
    nla_put_u16(message, TCA_BPF_OPS_LEN, ARRAY_LEN(program));
    nla_put(message, TCA_BPF_OPS, sizeof program, program);
    nla_nest_end(message, options);
    return tc_send(tc, message, "add a bpf filter", err);
}

int taps_create(const struct tc *tc, int taps[TAP_COUNT], struct error *err)
{
    struct ifreq names[TAP_COUNT] = {get_tap_name(tc, TAP_WHOLE), get_tap_name(tc, TAP_SPLIT)};
    if (veth_create(tc, names[0].ifr_name, names[1].ifr_name, err) < 0)
        return -1;
    for (enum tap tap = 0; tap < TAP_COUNT; tap++) {
        taps[tap] = (int)if_nametoindex(names[tap].ifr_name);
        if (device_disable_segmentation_offload(names[tap].ifr_name, tap == TAP_WHOLE, err) < 0)
            return -1;
    }

    bool has_hook;
    if (taps_find_hook(tc, &has_hook, err) < 0)
        return -1;
    if (!has_hook &&
        tc_send(tc, tc_create_message(tc, RTM_NEWQDISC, TC_CREATE, hook_position, "clsact"),
                "add a clsact qdisc", err) < 0)
        return -1;
    return pass_relayed_packets(tc, err);
}

bool taps_are_up(const struct tc *tc)
{
    autoclose int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    for (enum tap tap = 0; tap < TAP_COUNT; tap++) {
        struct ifreq request = get_tap_name(tc, tap);
        if (ioctl(fd, SIOCGIFFLAGS, &request) < 0 || !(request.ifr_flags & IFF_UP))
            return false;
    }
    return true;
}

static void count_filter(const struct tc_object *, void *context)
{
    ++*(size_t *)context;
}

[[nodiscard]] static int clear_hook(const struct tc *tc, bool keep_hook, struct error *err)
{
    for (int priority = FILTER_PRIORITY + 1; priority >= RELAY_PRIORITY; priority--) {
        struct tc_position position = {EGRESS_HOOK, 0, TC_HANDLE(priority, 0)};
        if (tc_delete(tc, RTM_DELTFILTER, position, err) < 0)
            return -1;
    }
    size_t other_filter_count = 0;
    if (tc_dump(tc, RTM_GETTFILTER, EGRESS_HOOK, count_filter, &other_filter_count, err) < 0 ||
        tc_dump(tc, RTM_GETTFILTER, TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_INGRESS), count_filter,
                &other_filter_count, err) < 0)
        return -1;
    return keep_hook || other_filter_count ? 0 : tc_delete(tc, RTM_DELQDISC, hook_position, err);
}

int taps_remove(const struct tc *tc, bool keep_hook, struct error *err)
{
    const char *kind = nullptr;
    struct ifreq name = get_tap_name(tc, TAP_WHOLE);
    if (tc_dump(tc, RTM_GETQDISC, 0, read_hook, &kind, err) < 0 ||
        (text_equal(kind, "clsact") && clear_hook(tc, keep_hook, err) < 0))
        return -1;
    return veth_delete(tc, name.ifr_name, err);
}

#include "tree.h"

#include "chain.h"
#include "filters.h"

#include "e2c/base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

struct tree_writer {
    const struct tc *tc;
    unsigned frame;
    bool creates;
};

static struct nl_msg *start_message(const struct tree_writer *writer, int type, uint32_t parent,
                                    uint32_t handle, const char *kind)
{
    bool is_class = type == RTM_NEWTCLASS;
    tc_append_script(writer->tc, "tc %s %s dev $dev parent %x:%x ", is_class ? "class" : "qdisc",
                     writer->creates ? "add" : "change", parent >> 16, TC_H_MIN(parent));
    if (is_class)
        tc_append_script(writer->tc, "classid %x:%x %s", handle >> 16, TC_H_MIN(handle), kind);
    else
        tc_append_script(writer->tc, "handle %x: %s", handle >> 16, kind);
    int flags = is_class ? TC_CREATE : NLM_F_CREATE | NLM_F_REPLACE;
    return tc_create_message(writer->tc, type, writer->creates ? flags : 0,
                             (struct tc_position){parent, handle}, kind);
}

static struct tc_ratespec make_ratespec(uint64_t rate)
{
    return (struct tc_ratespec){.linklayer = TC_LINKLAYER_ETHERNET,
                                .rate = (uint32_t)MIN(rate, UINT32_MAX)};
}

[[nodiscard]] static int write_class(const struct tree_writer *writer, uint32_t handle,
                                     const struct class_settings *class, struct error *err)
{
    uint32_t parent = class->parent == TC_H_ROOT ? ROOT_HANDLE : (uint32_t)class->parent;
    double burst_s = (double)class->burst_ticks * TICK_NS / 1e9;
    struct tc_htb_opt htb = {.rate = make_ratespec(class->rate),
                             .ceil = make_ratespec(class->ceil),
                             .buffer = (uint32_t)class->burst_ticks,
                             .cbuffer = (uint32_t)class->burst_ticks,
                             .quantum = writer->frame};
    struct nl_msg *message = start_message(writer, RTM_NEWTCLASS, parent, handle, "htb");
    struct nlattr *options = nla_nest_start(message, TCA_OPTIONS);
    nla_put(message, TCA_HTB_PARMS, sizeof htb, &htb);
    nla_put_u64(message, TCA_HTB_RATE64, class->rate);
    nla_put_u64(message, TCA_HTB_CEIL64, class->ceil);
    nla_nest_end(message, options);
    tc_append_script(writer->tc,
                     " rate %" PRIu64 "bit ceil %" PRIu64 "bit burst %.0f cburst %.0f quantum %u\n",
                     class->rate * 8, class->ceil * 8, ceil(burst_s * (double)class->rate),
                     ceil(burst_s * (double)class->ceil), writer->frame);
    return tc_send(writer->tc, message, "set an HTB class", err);
}

/* tbf segments an offloaded packet that is larger than its burst. At this rate it has no other
 * effect. */
[[nodiscard]] static int write_splitter(const struct tree_writer *writer, size_t index,
                                        bool segments, struct error *err)
{
    uint32_t burst = segments ? writer->frame + SPLIT_SLACK : MAX_OFFLOAD_BYTES;
    struct tc_tbf_qopt tbf = {.rate = make_ratespec(UNLIMITED_BYTES_PER_S), .limit = burst};
    struct nl_msg *message = start_message(writer, RTM_NEWQDISC, LINK_CLASS(index),
                                           TC_HANDLE(SPLITTER_MAJOR + index, 0), "tbf");
    struct nlattr *options = nla_nest_start(message, TCA_OPTIONS);
    nla_put(message, TCA_TBF_PARMS, sizeof tbf, &tbf);
    nla_put_u64(message, TCA_TBF_RATE64, UNLIMITED_BYTES_PER_S);
    nla_put_u32(message, TCA_TBF_BURST, burst);
    nla_nest_end(message, options);
    tc_append_script(writer->tc, " rate 1tbit burst %u limit %u\n", burst, burst);
    return tc_send(writer->tc, message, "add a tbf", err);
}

static void append_netem_to_script(const struct tree_writer *writer,
                                   const struct netem_settings *netem)
{
    const struct {
        const char *name;
        uint64_t probability;
    } chances[] = {{"loss", netem->loss},
                   {"duplicate", netem->duplicate},
                   {"corrupt", netem->corrupt},
                   {"reorder", netem->reorder}};

    tc_append_script(writer->tc, " limit %" PRIu64 " delay %.12gms", netem->limit,
                     (double)netem->delay_ns / 1e6);
    if (netem->jitter_ns)
        tc_append_script(writer->tc, " %.12gms", (double)netem->jitter_ns / 1e6);
    for (size_t i = 0; i < ARRAY_LEN(chances); i++) {
        if (chances[i].probability || !writer->creates)
            tc_append_script(writer->tc, " %s %.9g%%", chances[i].name,
                             probability_to_percent(chances[i].probability));
    }
    if (netem->rate || !writer->creates)
        tc_append_script(writer->tc, " rate %s", netem->rate ? "1tbit" : "0bit");
    tc_append_script(writer->tc, "\n");
}

/* Every attribute is sent, since netem keeps the old value of one that is left out. */
[[nodiscard]] static int write_netem(const struct tree_writer *writer, size_t index,
                                     const struct qdisc_chain *chain, struct error *err)
{
    const struct netem_settings *netem = &chain->netem;
    struct tc_netem_qopt basic = {.limit = (uint32_t)netem->limit,
                                  .loss = (uint32_t)netem->loss,
                                  .gap = netem->reorder ? 1 : 0,
                                  .duplicate = (uint32_t)netem->duplicate};
    struct tc_netem_reorder reorder = {.probability = (uint32_t)netem->reorder};
    struct tc_netem_corrupt corrupt = {.probability = (uint32_t)netem->corrupt};
    struct tc_netem_rate rate = {.rate = (uint32_t)MIN(netem->rate, UINT32_MAX)};
    uint32_t parent =
        chain->splitter_rate ? TC_HANDLE(SPLITTER_MAJOR + index, 1) : LINK_CLASS(index);

    struct nl_msg *message =
        start_message(writer, RTM_NEWQDISC, parent, TC_HANDLE(NETEM_MAJOR + index, 0), "netem");
    struct nlattr *options = nla_nest_start(message, TCA_OPTIONS);
    nlmsg_append(message, &basic, sizeof basic, NLMSG_ALIGNTO);
    nla_put(message, TCA_NETEM_REORDER, sizeof reorder, &reorder);
    nla_put(message, TCA_NETEM_CORRUPT, sizeof corrupt, &corrupt);
    nla_put(message, TCA_NETEM_RATE, sizeof rate, &rate);
    nla_put_u64(message, TCA_NETEM_RATE64, netem->rate);
    nla_put_u64(message, TCA_NETEM_LATENCY64, netem->delay_ns);
    nla_put_u64(message, TCA_NETEM_JITTER64, netem->jitter_ns);
    nla_nest_end(message, options);
    append_netem_to_script(writer, netem);
    return tc_send(writer->tc, message, "set a netem qdisc", err);
}

[[nodiscard]] static int write_queue(const struct tree_writer *writer, size_t index,
                                     const struct qdisc_chain *chain, struct error *err)
{
    struct tc_fifo_qopt fifo = {.limit = (uint32_t)(chain->queue_packets + chain->queue_bytes)};
    if (!fifo.limit)
        return 0;
    struct nl_msg *message =
        start_message(writer, RTM_NEWQDISC, TC_HANDLE(NETEM_MAJOR + index, 1),
                      TC_HANDLE(QUEUE_MAJOR + index, 0), chain->queue_packets ? "pfifo" : "bfifo");
    nla_put(message, TCA_OPTIONS, sizeof fifo, &fifo);
    tc_append_script(writer->tc, " limit %u\n", fifo.limit);
    return tc_send(writer->tc, message, "set a queue", err);
}

[[nodiscard]] static int write_chain(const struct tree_writer *writer, const struct link *link,
                                     size_t index, struct error *err)
{
    struct qdisc_chain chain = chain_compute(link, index, writer->frame);
    if (chain.shared.rate &&
        write_class(writer, (uint32_t)chain.class.parent, &chain.shared, err) < 0)
        return -1;
    if (write_class(writer, LINK_CLASS(index), &chain.class, err) < 0)
        return -1;
    if (writer->creates && chain.splitter_rate &&
        write_splitter(writer, index, link->needs & NEEDS_SPLIT, err) < 0)
        return -1;
    if (write_netem(writer, index, &chain, err) < 0)
        return -1;
    return write_queue(writer, index, &chain, err);
}

int tree_build(const struct tc *tc, const struct links *links, unsigned frame, struct error *err)
{
    struct tc_htb_glob htb = {.version = TC_HTB_PROTOVER, .rate2quantum = 10};
    struct nl_msg *message = tc_create_message(tc, RTM_NEWQDISC, NLM_F_CREATE | NLM_F_REPLACE,
                                               (struct tc_position){TC_H_ROOT, ROOT_HANDLE}, "htb");
    struct nlattr *options = nla_nest_start(message, TCA_OPTIONS);
    nla_put(message, TCA_HTB_INIT, sizeof htb, &htb);
    nla_put_u32(message, TCA_HTB_DIRECT_QLEN, DIRECT_QUEUE_PACKETS);
    nla_nest_end(message, options);
    tc_append_script(tc, "tc qdisc replace dev $dev root handle %x: htb direct_qlen %d\n",
                     ROOT_MAJOR, DIRECT_QUEUE_PACKETS);
    if (tc_send(tc, message, "add the HTB root", err) < 0)
        return -1;

    struct tree_writer writer = {tc, frame, .creates = true};
    for (size_t i = 0; i < links->count; i++) {
        if (write_chain(&writer, &links->items[i], i, err) < 0)
            return -1;
    }
    return 0;
}

int tree_change_link(const struct tc *tc, size_t index, const struct link *previous,
                     const struct link *link, unsigned frame, struct error *err)
{
    struct qdisc_chain old =
        previous ? chain_compute(previous, index, frame) : (struct qdisc_chain){0};
    struct qdisc_chain new = chain_compute(link, index, frame);
    if (memcmp(&old, &new, sizeof old) == 0)
        return 0;
    return write_chain(&(struct tree_writer){tc, frame, .creates = false}, link, index, err);
}

static void read_root(const struct tc_object *object, void *context)
{
    struct saved_root *root = context;
    if (object->position.parent != TC_H_ROOT || !object->position.handle)
        return;
    snprintf(root->kind, sizeof root->kind, "%s", object->kind);
    root->handle = object->position.handle;
    root->options_size = object->options ? (size_t)nla_len(object->options) : 0;
    attribute_copy(root->options, sizeof root->options, object->options);
}

/* These three qdiscs fail to initialize without options, so the probe changes nothing. */
static bool kernel_has_qdisc(const struct tc *tc, const char *kind)
{
    autoerror struct error probe_error = {0};
    struct nl_msg *message = tc_create_message(tc, RTM_NEWQDISC, NLM_F_CREATE | NLM_F_REPLACE,
                                               (struct tc_position){TC_H_ROOT, ROOT_HANDLE}, kind);
    return tc_send(tc, message, "try a qdisc", &probe_error) < 0 && probe_error.code != ENOENT;
}

int tree_read_root(const struct tc *tc, struct saved_root *root, struct error *err)
{
    *root = (struct saved_root){0};
    return tc_dump(tc, RTM_GETQDISC, 0, read_root, root, err);
}

bool tree_is_plain_queue(const struct saved_root *root)
{
    static const char *const kinds[] = {"",      "fq",    "fq_codel",   "codel",
                                        "pfifo", "bfifo", "pfifo_fast", nullptr};
    return text_is_one_of(root->kind, kinds);
}

int tree_prepare(const struct tc *tc, struct saved_root *root, const char **obstacle,
                 struct error *err)
{
    *obstacle = nullptr;
    if (tree_read_root(tc, root, err) < 0)
        return -1;
    if (!tree_is_plain_queue(root) || root->options_size > sizeof root->options)
        *obstacle = "the device has traffic control of its own, which stays in place";
    else if (!kernel_has_qdisc(tc, "netem"))
        *obstacle = "the kernel has no netem";
    else if (!kernel_has_qdisc(tc, "htb") || !kernel_has_qdisc(tc, "tbf"))
        *obstacle = "the kernel lacks HTB or TBF";
    return 0;
}

int tree_uninstall(const struct tc *tc, const struct saved_root *root, struct error *err)
{
    struct saved_root now;
    if (tree_read_root(tc, &now, err) < 0)
        return -1;
    if (now.handle && now.handle != ROOT_HANDLE)
        return 0;
    if (!root->kind[0])
        return tc_delete(tc, RTM_DELQDISC, (struct tc_position){TC_H_ROOT, ROOT_HANDLE}, err);

    struct nl_msg *message =
        tc_create_message(tc, RTM_NEWQDISC, NLM_F_CREATE | NLM_F_REPLACE,
                          (struct tc_position){TC_H_ROOT, root->handle}, root->kind);
    if (root->options_size)
        nla_put(message, TCA_OPTIONS, (int)root->options_size, root->options);
    return tc_send(tc, message, "restore the root qdisc", err);
}

/* Reads each chain's parameters from the kernel. */
#include "chain.h"
#include "filters.h"

#include "e2c/base/text.h"

#include <string.h>
#include <sys/param.h>

struct tree_reader {
    size_t count;
    struct qdisc_chain *chains;
    struct link_state *states;
};

static void read_class(const struct tc_object *object, void *context)
{
    struct tree_reader *reader = context;
    struct nlattr *attributes[TCA_HTB_MAX + 1];
    size_t minor = TC_H_MIN(object->position.handle);
    size_t index = minor >= SHARED_MINOR ? minor - SHARED_MINOR : minor - 1;
    if (TC_H_MAJ(object->position.handle) != ROOT_HANDLE || index >= reader->count ||
        !object->options || nla_parse_nested(attributes, TCA_HTB_MAX, object->options, nullptr) < 0)
        return;

    struct tc_htb_opt htb;
    attribute_copy(&htb, sizeof htb, attributes[TCA_HTB_PARMS]);
    struct qdisc_chain *chain = &reader->chains[index];
    *(minor >= SHARED_MINOR ? &chain->shared : &chain->class) = (struct class_settings){
        object->position.parent, attribute_get_u64(attributes[TCA_HTB_RATE64], htb.rate.rate),
        attribute_get_u64(attributes[TCA_HTB_CEIL64], htb.ceil.rate), htb.cbuffer};
}

static struct netem_settings read_netem(struct nlattr *options)
{
    struct nlattr *attributes[TCA_NETEM_MAX + 1];
    struct tc_netem_qopt basic;
    struct tc_netem_reorder reorder;
    struct tc_netem_corrupt corrupt;
    struct tc_netem_rate rate;

    attribute_copy(&basic, sizeof basic, options);
    nla_parse(attributes, TCA_NETEM_MAX,
              (struct nlattr *)((char *)nla_data(options) + sizeof basic),
              nla_len(options) - (int)sizeof basic, nullptr);
    attribute_copy(&reorder, sizeof reorder, attributes[TCA_NETEM_REORDER]);
    attribute_copy(&corrupt, sizeof corrupt, attributes[TCA_NETEM_CORRUPT]);
    attribute_copy(&rate, sizeof rate, attributes[TCA_NETEM_RATE]);
    return (struct netem_settings){
        .delay_ns =
            attribute_get_u64(attributes[TCA_NETEM_LATENCY64], (uint64_t)basic.latency * TICK_NS),
        .jitter_ns =
            attribute_get_u64(attributes[TCA_NETEM_JITTER64], (uint64_t)basic.jitter * TICK_NS),
        .limit = basic.limit,
        .rate = attribute_get_u64(attributes[TCA_NETEM_RATE64], rate.rate),
        .loss = basic.loss,
        .duplicate = basic.duplicate,
        .corrupt = corrupt.probability,
        .reorder = basic.gap ? reorder.probability : 0};
}

static void read_qdisc(const struct tc_object *object, void *context)
{
    struct tree_reader *reader = context;
    size_t major = object->position.handle >> 16;
    size_t index = (major - NETEM_MAJOR) % MAJOR_SPAN;
    if (major < NETEM_MAJOR || index >= reader->count || !object->options)
        return;

    struct qdisc_chain *chain = &reader->chains[index];
    struct tc_fifo_qopt fifo;
    attribute_copy(&fifo, sizeof fifo, object->options);
    if (text_equal(object->kind, "netem") && major - index == NETEM_MAJOR) {
        chain->netem = read_netem(object->options);
        reader->states[index] = (struct link_state){.is_present = true,
                                                    .sent = object->stats.packets,
                                                    .dropped = object->stats.drops,
                                                    .queued = object->stats.qlen};
    } else if (text_equal(object->kind, "tbf") && major - index == SPLITTER_MAJOR) {
        chain->splitter_rate = attribute_get_u64(
            nla_find(nla_data(object->options), nla_len(object->options), TCA_TBF_RATE64), 1);
    } else if (text_equal(object->kind, "pfifo") && major - index == QUEUE_MAJOR) {
        chain->queue_packets = fifo.limit;
    } else if (text_equal(object->kind, "bfifo") && major - index == QUEUE_MAJOR) {
        chain->queue_bytes = fifo.limit;
    }
}

static struct shape chain_to_shape(const struct qdisc_chain *chain, const struct link *link)
{
    return (struct shape){
        .delay_us = chain->netem.delay_ns / 1000,
        .jitter_us = chain->netem.jitter_ns / 1000,
        .rate_bps = chain->class.ceil == UNLIMITED_BYTES_PER_S ? 0 : chain->class.ceil * 8,
        .loss_percent = probability_to_percent(chain->netem.loss),
        .duplicate_percent = probability_to_percent(chain->netem.duplicate),
        .corrupt_percent = probability_to_percent(chain->netem.corrupt),
        .reorder_percent = probability_to_percent(chain->netem.reorder),
        .queue_packets = chain->queue_packets,
        .rate_group = chain->class.parent == TC_H_ROOT ? 0 : link->shape.rate_group};
}

int tree_read(const struct tc *tc, const struct links *links, unsigned frame,
              struct link_state *states, struct error *err)
{
    autofree struct qdisc_chain *chains = xcalloc(links->count + 1, sizeof *chains);
    struct tree_reader reader = {links->count, chains, states};
    if (tc_dump(tc, RTM_GETTCLASS, 0, read_class, &reader, err) < 0 ||
        tc_dump(tc, RTM_GETQDISC, 0, read_qdisc, &reader, err) < 0)
        return -1;

    for (size_t i = 0; i < links->count; i++) {
        struct qdisc_chain expected = chain_compute(&links->items[i], i, frame);
        states[i].shape = chain_to_shape(&chains[i], &links->items[i]);
        states[i].matches_request =
            memcmp(&expected, &chains[i], sizeof expected) == 0 &&
            (links->items[i].leader == i ||
             chains[links->items[i].leader].shared.ceil == expected.class.ceil);
    }
    return 0;
}

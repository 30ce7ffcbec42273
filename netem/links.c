#include "e2c/netem/links.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

enum {
    QUEUE_MIN_US = 100000,
    QUEUE_MIN_FRAMES = 16,
    QUEUE_MAX_BYTES = 256 << 20,
    /* Below this, one offloaded packet of 64 kB would occupy the link for milliseconds. */
    SPLIT_BELOW_BPS = 500000000,
    NETEM_MAX_LINKS = 0x3000,      /* qdisc handles have 16 bits, and a link takes three */
    NETEM_MAX_JITTER_US = 2000000, /* it keeps nanoseconds in 31 bits */
};

static unsigned get_needs(const struct shape *shape)
{
    unsigned needs = shape->compensate && shape->delay_us ? NEEDS_BASELINE : 0;
    if (shape->rate_bps)
        needs |= NEEDS_RATE | (shape->rate_bps < SPLIT_BELOW_BPS ? NEEDS_SPLIT : 0);
    if (shape->rate_bps && shape->queue_packets)
        needs |= NEEDS_COUNTED_QUEUE | NEEDS_SPLIT;
    if ((shape->loss_percent > 0 && shape->loss_percent < 100) || shape->duplicate_percent > 0 ||
        shape->corrupt_percent > 0 || shape->reorder_percent > 0)
        needs |= NEEDS_SPLIT;
    return needs;
}

/* The index of the first link whose peer is `peer` or a later node. */
static size_t find_first_link(const struct links *links, size_t peer)
{
    size_t low = 0, high = links->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (links->items[middle].peer < peer)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool have_same_bottleneck(const struct shape *a, const struct shape *b)
{
    return a->rate_group == b->rate_group && (!a->rate_group || a->rate_bps == b->rate_bps);
}

/* Links share a bottleneck if one rule groups them and they still have the same rate. */
static void find_leaders(const struct links *links, size_t *leaders)
{
    autofree size_t *heads = nullptr;
    size_t head_count = 0;
    for (size_t i = 0; i < links->count; i++) {
        const struct shape *shape = &links->items[i].shape;
        leaders[i] = i;
        if (!shape->rate_group || !shape->rate_bps)
            continue;
        for (size_t h = 0; h < head_count && leaders[i] == i; h++) {
            if (have_same_bottleneck(&links->items[heads[h]].shape, shape))
                leaders[i] = heads[h];
        }
        if (leaders[i] == i)
            *APPEND(heads, head_count) = i;
    }
}

/* Sets each `leader` and `sharers`. Adds the links on which they change to `changed`, and returns
 * whether there are any. */
static bool assign_leaders(struct links *links, struct link_indexes *changed)
{
    autofree size_t *leaders = xcalloc(links->count + 1, sizeof *leaders);
    autofree size_t *sharer_counts = xcalloc(links->count + 1, sizeof *sharer_counts);
    size_t initial_count = changed->count;
    find_leaders(links, leaders);
    for (size_t i = 0; i < links->count; i++)
        sharer_counts[leaders[i]]++;
    for (size_t i = 0; i < links->count; i++) {
        struct link *link = &links->items[i];
        if (link->leader != leaders[i] || link->sharers != sharer_counts[leaders[i]])
            *APPEND(changed->items, changed->count) = i;
        link->leader = leaders[i];
        link->sharers = sharer_counts[leaders[i]];
    }
    return changed->count > initial_count;
}

bool links_update(struct links *links, const struct link_update *update,
                  struct link_indexes *changed)
{
    struct shape fields = shape_from_value(update->shape);
    bool changes_shared_rate = false;
    for (size_t r = 0; r < update->peers_count; r++) {
        for (size_t i = find_first_link(links, update->peers[r].first);
             i < links->count && links->items[i].peer <= update->peers[r].last; i++) {
            struct link *link = &links->items[i];
            struct shape shape = update->shape ? link->shape : link->base_shape;
            shape_merge(&shape, &fields);
            if (shape_equal(&shape, &link->shape))
                continue;
            changes_shared_rate |= !have_same_bottleneck(&shape, &link->shape);
            link->shape = shape;
            *APPEND(changed->items, changed->count) = i;
        }
    }
    return changes_shared_rate && assign_leaders(links, changed);
}

/* An unconstrained link to each of the network's peers. */
static struct links create_links(const struct node_network *network)
{
    struct links links = {0};
    for (size_t r = 0; r < network->peers_count; r++) {
        for (size_t peer = network->peers[r].first; peer <= network->peers[r].last; peer++) {
            struct link link = {.peer = peer, .leader = links.count, .sharers = 1};
            if (peer != network->self)
                *APPEND(links.items, links.count) = link;
        }
    }
    struct byte_span rest = network->addresses;
    struct address_range range;
    for (size_t size; (size = address_range_decode(&range, rest.data, rest.length));
         rest.data += size, rest.length -= size) {
        for (size_t i = find_first_link(&links, range.first);
             i < links.count && links.items[i].peer <= range.last; i++)
            links.items[i].addresses[range.address.family == AF_INET6] =
                address_range_get(&range, links.items[i].peer);
    }
    return links;
}

/* What the links require over the whole run. */
struct requirements {
    bool *is_constrained; /* by link */
    bool has_duplication, has_long_jitter, has_sharing_change;
};

static void add_requirements(struct requirements *requirements, struct links *links, size_t index)
{
    struct link *link = &links->items[index];
    link->needs |= get_needs(&link->shape);
    requirements->is_constrained[index] |= shape_constrains(&link->shape);
    requirements->has_duplication |= link->shape.duplicate_percent > 0;
    requirements->has_long_jitter |= link->shape.jitter_us > NETEM_MAX_JITTER_US;
}

static const char *find_netem_obstacle(const struct requirements *requirements, size_t link_count)
{
    if (link_count > NETEM_MAX_LINKS)
        return "there are more peers than qdisc handles";
    if (requirements->has_sharing_change)
        return "an event changes which links share a rate, which HTB cannot";
    if (requirements->has_long_jitter)
        return "netem's jitter ends at 2 s";
    if (requirements->has_duplication && link_count > 1)
        return "Linux allows no other netem beside one that duplicates";
    return nullptr;
}

static void simulate_events(struct links *links, const struct node_network *network,
                            struct requirements *requirements)
{
    for (size_t e = 0; e < network->events_count; e++) {
        struct link_indexes changed = {0};
        requirements->has_sharing_change |=
            links_update(links, &network->events[e].update, &changed);
        for (size_t i = 0; i < changed.count; i++)
            add_requirements(requirements, links, changed.items[i]);
        free(changed.items);
    }
}

struct links links_expand(const struct node_network *network)
{
    autolinks struct links candidates = create_links(network);
    autofree bool *is_constrained = xcalloc(candidates.count + 1, sizeof *is_constrained);
    struct requirements requirements = {is_constrained};
    struct link_indexes unused = {0};
    for (size_t i = 0; i < network->rules_count; i++)
        links_update(&candidates, &network->rules[i], &unused);
    for (size_t i = 0; i < candidates.count; i++) {
        candidates.items[i].base_shape = candidates.items[i].shape;
        add_requirements(&requirements, &candidates, i);
    }
    simulate_events(&candidates, network, &requirements);

    struct links links = {0};
    for (size_t i = 0; i < candidates.count; i++) {
        candidates.items[i].shape = candidates.items[i].base_shape;
        if (is_constrained[i])
            *APPEND(links.items, links.count) = candidates.items[i];
    }
    assign_leaders(&links, &unused);
    free(unused.items);
    links.netem_limitation = find_netem_obstacle(&requirements, links.count);
    return links;
}

struct links links_copy(const struct links *links)
{
    struct links copy = *links;
    copy.items = xcalloc(links->count + 1, sizeof *copy.items);
    for (size_t i = 0; i < links->count; i++)
        copy.items[i] = links->items[i];
    return copy;
}

void links_clear(struct links *links)
{
    free(links->items);
    *links = (struct links){0};
}

uint64_t link_get_delay_us(const struct link *link)
{
    uint64_t delay = link->shape.delay_us;
    return link->shape.compensate ? delay - MIN(delay, link->physical_us) : delay;
}

/* One bandwidth-delay product lets a TCP flow fill the link; the minimum absorbs bursts on short
 * links. */
uint64_t link_get_queue_bytes(const struct link *link, unsigned frame)
{
    double seconds = fmax(2.0 * (double)link->shape.delay_us, QUEUE_MIN_US) / 1e6;
    double bytes = fmin((double)link->shape.rate_bps / 8 * seconds, QUEUE_MAX_BYTES);
    if (!link->shape.rate_bps)
        return QUEUE_MAX_BYTES;
    return (uint64_t)fmax(bytes, QUEUE_MIN_FRAMES * frame);
}

uint64_t link_get_queue_packets(const struct link *link, unsigned frame)
{
    if (link->shape.queue_packets && link->shape.rate_bps)
        return link->shape.queue_packets;
    return link_get_queue_bytes(link, frame) / frame;
}

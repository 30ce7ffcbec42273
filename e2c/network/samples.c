#include "e2c/network/config.h"
#include "probes.h"

#include "e2c/base/text.h"

#include <sys/param.h>

enum { CANDIDATES = 256, CHEAP_RATE_BPS = 100000000 };

static const struct sample_limits {
    size_t per_direction;
    size_t total; /* the first pair of each direction is taken regardless */
} bounds_for[] = {[VALIDATE_QUICK] = {3, 12}, [VALIDATE_FULL] = {8, 48}};

struct sample_selector {
    const struct plan *plan;
    enum validation validation;
    struct link_samples samples;
    struct shape *row;
    size_t round;
};

/* Returns the 1-based index of the last rule that covers the pair, or 0 if only the defaults do. */
static size_t find_last_covering_rule(const struct plan *plan, size_t src, size_t dst)
{
    for (size_t number = plan->link_count; number > 0; number--) {
        const struct link_rule *link = &plan->links[number - 1];
        if ((index_set_has(&link->src, src) && index_set_has(&link->dst, dst)) ||
            (link->rule->symmetric && index_set_has(&link->dst, src) &&
             index_set_has(&link->src, dst)))
            return number;
    }
    return 0;
}

static bool is_selected(const struct link_samples *samples, size_t src, size_t dst)
{
    for (size_t i = 0; i < samples->count; i++) {
        if (samples->items[i].src == src && samples->items[i].dst == dst)
            return true;
    }
    return false;
}

/* Fast links are measured one at a time, and rare losses take many packets. */
static bool is_cheap(const struct shape *shape)
{
    return shape->rate_bps <= CHEAP_RATE_BPS && !shape->rate_group &&
           (shape->loss_percent <= 0 || shape->loss_percent >= 0.5);
}

static void add_pair(struct sample_selector *selector, size_t src, size_t dst,
                     struct source_location rule)
{
    struct link_sample sample = {src, dst, .rule = rule};
    plan_get_source_shapes(selector->plan, dst, selector->row);
    sample.back = selector->row[src];
    plan_get_source_shapes(selector->plan, src, selector->row);
    sample.shape = selector->row[dst];
    if (!selector->round || selector->validation == VALIDATE_FULL || is_cheap(&sample.shape))
        *APPEND(selector->samples.items, selector->samples.count) = sample;
}

/* Walks the pairs along diagonals, so that successive ones have different nodes. A pair that no
 * later rule overrides is the most informative. */
static void select_pair(struct sample_selector *selector, const struct index_set *from,
                        const struct index_set *to, size_t number)
{
    const struct plan *plan = selector->plan;
    struct source_location location =
        number ? plan->links[number - 1].rule->location : (struct source_location){0};
    size_t pairs = from->count * to->count;
    size_t start = selector->round * (pairs / bounds_for[selector->validation].per_direction + 1);
    if (selector->round && selector->samples.count >= bounds_for[selector->validation].total)
        return;

    /* Each later rule is sampled too, so a rule that they cover completely needs no pair of its
     * own. */
    for (size_t attempt = 0; attempt < (selector->round ? MIN(pairs, CANDIDATES) : pairs);
         attempt++) {
        size_t offset = (start + attempt) % pairs;
        size_t src = from->items[offset % from->count];
        size_t dst = to->items[(offset % from->count + offset / from->count) % to->count];
        if (src != dst && find_last_covering_rule(plan, src, dst) == number &&
            !is_selected(&selector->samples, src, dst)) {
            add_pair(selector, src, dst, location);
            return;
        }
    }
}

static void select_round(struct sample_selector *selector)
{
    const struct plan *plan = selector->plan;
    for (size_t i = 0; i < plan->link_count; i++) {
        const struct link_rule *link = &plan->links[i];
        select_pair(selector, &link->src, &link->dst, i + 1);
        if (link->rule->symmetric)
            select_pair(selector, &link->dst, &link->src, i + 1);
    }
    autoset struct index_set all = list_all_nodes(plan);
    if (shape_constrains(&plan->scenario->network_defaults))
        select_pair(selector, &all, &all, 0);
}

static bool has_second_address(const struct node *node)
{
    return node->address6 && !text_equal(node->address6, node->address);
}

struct link_samples samples_choose(const struct plan *plan, enum validation validation)
{
    autofree struct shape *row = xcalloc(plan->node_count + 1, sizeof *row);
    struct sample_selector selector = {plan, validation, .row = row};
    struct link_samples *samples = &selector.samples;
    if (validation == VALIDATE_NONE)
        return *samples;

    select_round(&selector);
    size_t first_round = samples->count;
    for (selector.round = 1; selector.round < bounds_for[validation].per_direction;
         selector.round++)
        select_round(&selector);

    for (size_t i = 0; validation == VALIDATE_FULL && i < first_round; i++) {
        struct link_sample ipv6_sample = samples->items[i];
        ipv6_sample.ipv6 = true;
        if (has_second_address(plan->nodes[ipv6_sample.src]) &&
            has_second_address(plan->nodes[ipv6_sample.dst]))
            *APPEND(samples->items, samples->count) = ipv6_sample;
    }
    return *samples;
}

void sample_clear_measurements(struct link_sample *sample)
{
    message_clear(&sample->pings);
    message_clear(&sample->train);
    message_clear(&sample->bare_train);
    message_clear(&sample->bare_throughput);
    message_clear(&sample->throughput);
    *sample = (struct link_sample){sample->src,   sample->dst,  sample->ipv6,
                                   sample->shape, sample->back, sample->rule};
}

void samples_clear(struct link_samples *samples)
{
    for (size_t i = 0; i < samples->count; i++)
        sample_clear_measurements(&samples->items[i]);
    free(samples->items);
}

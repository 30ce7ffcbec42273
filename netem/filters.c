#include "filters.h"

#include "e2c/base/text.h"
#include "e2c/netem/unshaped.h"
#include "probe_packet.h"

#include <linux/if_ether.h>
#include <linux/tc_act/tc_mirred.h>
#include <netinet/icmp6.h>
#include <netinet/in.h>
#include <string.h>

enum { MAX_KEYS = 10, BUCKETS = 256, FIRST_TABLE = 0x2c0, UDP_HEADER = 8 };

static const struct address_family {
    int af;
    uint16_t protocol;
    const char *name;
    int hop_limit_at, next_header_at, source_at, destination_at, header_size;
    int dscp_shift; /* within the header's first 32 bits */
} families[] = {
    {AF_INET, ETH_P_IP, "ip", 8, 9, 12, 16, 20, 18},
    {AF_INET6, ETH_P_IPV6, "ipv6", 7, 6, 8, 24, 40, 22},
};

/* One filter: its table, its match keys and its action. */
struct filter {
    uint32_t table; /* with its bucket; 0 is the root table */
    struct tc_u32_key keys[MAX_KEYS];
    size_t key_count;
    uint32_t class;
    uint32_t next_table;
    int hash_at; /* the byte that picks the next table's bucket, or 0 */
    int redirect;
};

struct filter_builder {
    const struct tc *tc;
    uint32_t parent;
    const struct filter_set *set;
    size_t index; /* of the family */
    const struct address_family *family;
    int hash_byte; /* within the address */
};

static uint32_t get_peer_table(size_t family)
{
    return (FIRST_TABLE + (uint32_t)family * 4) << 20;
}

static uint32_t get_tap_table(size_t family, enum tap tap)
{
    return get_peer_table(family) + ((1 + (uint32_t)tap) << 20);
}

static uint32_t get_link_tap_table(size_t family, const struct link *link)
{
    return get_tap_table(family, link->needs & NEEDS_SPLIT ? TAP_SPLIT : TAP_WHOLE);
}

static void match_bytes(struct filter *filter, int offset, const void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++, offset++) {
        if (!filter->key_count || filter->keys[filter->key_count - 1].off != (offset & ~3))
            filter->keys[filter->key_count++].off = offset & ~3;
        struct tc_u32_key *key = &filter->keys[filter->key_count - 1];
        ((uint8_t *)&key->mask)[offset & 3] = 0xff;
        ((uint8_t *)&key->val)[offset & 3] = ((const uint8_t *)bytes)[i];
    }
}

static void match_byte(struct filter *filter, int offset, uint8_t byte)
{
    match_bytes(filter, offset, &byte, 1);
}

static uint32_t get_byte_mask(int offset)
{
    return 0xff000000U >> (8 * (offset & 3));
}

static struct nl_msg *start_filter(const struct filter_builder *builder, uint32_t handle)
{
    uint32_t priority = FILTER_PRIORITY + (uint32_t)builder->index;
    struct tc_position position = {builder->parent, handle,
                                   TC_HANDLE(priority, htons(builder->family->protocol))};
    tc_append_script(builder->tc, "tc filter add dev $dev parent %x: prio %u protocol %s",
                     ROOT_MAJOR, priority, builder->family->name);
    return tc_create_message(builder->tc, RTM_NEWTFILTER, TC_CREATE, position, "u32");
}

[[nodiscard]] static int add_table(const struct filter_builder *builder, uint32_t table,
                                   uint32_t buckets, struct error *err)
{
    struct nl_msg *message = start_filter(builder, table);
    struct nlattr *options = nla_nest_start(message, TCA_OPTIONS);
    nla_put_u32(message, TCA_U32_DIVISOR, buckets);
    nla_nest_end(message, options);
    tc_append_script(builder->tc, " handle %x: u32 divisor %u\n", table >> 20, buckets);
    return tc_send(builder->tc, message, "add a u32 table", err);
}

static void put_redirect(struct nl_msg *message, int ifindex)
{
    struct tc_mirred mirred = {
        .action = TC_ACT_STOLEN, .eaction = TCA_EGRESS_REDIR, .ifindex = (uint32_t)ifindex};
    struct nlattr *actions = nla_nest_start(message, TCA_U32_ACT);
    struct nlattr *first = nla_nest_start(message, 1);
    nla_put_string(message, TCA_ACT_KIND, "mirred");
    struct nlattr *options = nla_nest_start(message, TCA_ACT_OPTIONS);
    nla_put(message, TCA_MIRRED_PARMS, sizeof mirred, &mirred);
    nla_nest_end(message, options);
    nla_nest_end(message, first);
    nla_nest_end(message, actions);
}

static void append_filter_to_script(const struct tc *tc, const struct filter *filter)
{
    tc_append_script(tc, " u32");
    if (filter->table)
        tc_append_script(tc, " ht %x:%x:", filter->table >> 20, TC_U32_HASH(filter->table));
    for (size_t i = 0; i < filter->key_count; i++)
        tc_append_script(tc, " match u32 0x%08x 0x%08x at %d", ntohl(filter->keys[i].val),
                         ntohl(filter->keys[i].mask), filter->keys[i].off);
    if (filter->next_table)
        tc_append_script(tc, " hashkey mask 0x%08x at %d link %x:\n",
                         get_byte_mask(filter->hash_at), filter->hash_at & ~3,
                         filter->next_table >> 20);
    else
        tc_append_script(tc, " flowid %x:%x\n", ROOT_MAJOR, TC_H_MIN(filter->class));
}

[[nodiscard]] static int add_filter(const struct filter_builder *builder,
                                    const struct filter *filter, struct error *err)
{
    struct tc_u32_sel selector = {.flags = filter->next_table ? 0 : TC_U32_TERMINAL,
                                  .nkeys = (uint8_t)filter->key_count,
                                  .hoff = (short)(filter->hash_at & ~3),
                                  .hmask =
                                      filter->hash_at ? htonl(get_byte_mask(filter->hash_at)) : 0};
    autobuffer struct buffer packed = {0};
    buffer_add(&packed, &selector, sizeof selector);
    buffer_add(&packed, filter->keys, filter->key_count * sizeof filter->keys[0]);

    struct nl_msg *message = start_filter(builder, 0);
    struct nlattr *options = nla_nest_start(message, TCA_OPTIONS);
    nla_put(message, TCA_U32_SEL, (int)packed.length, packed.data);
    if (filter->table)
        nla_put_u32(message, TCA_U32_HASH, filter->table);
    if (filter->next_table)
        nla_put_u32(message, TCA_U32_LINK, filter->next_table);
    if (filter->class)
        nla_put_u32(message, TCA_U32_CLASSID, filter->class);
    if (filter->redirect)
        put_redirect(message, filter->redirect);
    nla_nest_end(message, options);
    append_filter_to_script(builder->tc, filter);
    return tc_send(builder->tc, message, "add a u32 filter", err);
}

/* Adds `filter`, extended to exempt the packets that have `bytes` at `offset` after the IP
 * header. */
[[nodiscard]] static int add_exemption(const struct filter_builder *builder, struct filter filter,
                                       uint8_t protocol, int offset, const void *bytes,
                                       size_t length, struct error *err)
{
    filter.class = ROOT_HANDLE;
    match_byte(&filter, builder->family->next_header_at, protocol);
    match_bytes(&filter, builder->family->header_size + offset, bytes, length);
    return add_filter(builder, &filter, err);
}

[[nodiscard]] static int exempt_common_traffic(const struct filter_builder *builder,
                                               struct error *err)
{
    static const uint8_t discovery[] = {ND_NEIGHBOR_SOLICIT, ND_NEIGHBOR_ADVERT};
    const struct filter any = {0};
    for (size_t i = 0; builder->family->af == AF_INET6 && i < ARRAY_LEN(discovery); i++) {
        if (add_exemption(builder, any, IPPROTO_ICMPV6, 0, &discovery[i], 1, err) < 0)
            return -1;
    }
    int shift = builder->family->dscp_shift;
    struct filter transfer = {
        .keys = {{.mask = htonl(0x3fU << shift), .val = htonl((uint32_t)UNSHAPED_DSCP << shift)}},
        .key_count = 1};
    match_byte(&transfer, builder->family->hop_limit_at, UNSHAPED_HOP_LIMIT);
    if (add_exemption(builder, transfer, IPPROTO_TCP, 0, nullptr, 0, err) < 0)
        return -1;
    struct filter probe = {0};
    match_byte(&probe, builder->family->hop_limit_at, PROBE_HOP_LIMIT);
    return add_exemption(builder, probe, IPPROTO_UDP, UDP_HEADER, PROBE_BARE, PROBE_LABEL_SIZE,
                         err);
}

bool is_local_address(const struct filter_set *set, const struct ip_address *address)
{
    for (size_t i = 0; i < set->source_count; i++) {
        if (ip_address_equal(&set->sources[i], address))
            return true;
    }
    return false;
}

bool login_connects_peer(const struct exempt_connection *login, const struct filter_set *set,
                         const struct ip_address *peer)
{
    return (ip_address_equal(&login->client, peer) && is_local_address(set, &login->server)) ||
           (ip_address_equal(&login->server, peer) && is_local_address(set, &login->client));
}

[[nodiscard]] static int add_peer(const struct filter_builder *builder, size_t index,
                                  struct error *err)
{
    const struct link *link = &builder->set->links->items[index];
    const struct ip_address *address = &link->addresses[builder->index];
    struct filter filter = {.table = get_peer_table(builder->index) |
                                     (uint32_t)address->bytes[builder->hash_byte] << 12};
    match_bytes(&filter, builder->family->destination_at, address->bytes,
                ip_address_get_size(address));

    for (size_t i = 0; i < builder->set->login_count; i++) {
        const struct exempt_connection *login = &builder->set->logins[i];
        uint16_t port = htons(login->port);
        int port_at = ip_address_equal(&login->server, address) ? 2 : 0;
        if (login_connects_peer(login, builder->set, address) &&
            add_exemption(builder, filter, IPPROTO_TCP, port_at, &port, sizeof port, err) < 0)
            return -1;
    }
    if (builder->parent == ROOT_HANDLE)
        filter.class = LINK_CLASS(index);
    else
        filter.next_table = get_link_tap_table(builder->index, link);
    return add_filter(builder, &filter, err);
}

/* Returns the address byte in which the peers differ most, or -1 if they have no address of
 * `family`. */
static int choose_hash_byte(const struct links *links, size_t family)
{
    int best = -1;
    size_t best_distinct_count = 0;
    for (int byte = families[family].af == AF_INET ? 3 : 15; byte >= 0; byte--) {
        bool seen[BUCKETS] = {0};
        size_t distinct_count = 0;
        for (size_t i = 0; i < links->count; i++) {
            const struct ip_address *address = &links->items[i].addresses[family];
            if (address->family && !seen[address->bytes[byte]]) {
                seen[address->bytes[byte]] = true;
                distinct_count++;
            }
        }
        if (distinct_count > best_distinct_count) {
            best = byte;
            best_distinct_count = distinct_count;
        }
    }
    return best;
}

[[nodiscard]] static int add_tap_tables(const struct filter_builder *builder, struct error *err)
{
    for (enum tap tap = 0; tap < TAP_COUNT && builder->parent != ROOT_HANDLE; tap++) {
        struct filter all = {.table = get_tap_table(builder->index, tap),
                             .key_count = 1,
                             .redirect = builder->set->taps[tap]};
        if (add_table(builder, all.table, 1, err) < 0 || add_filter(builder, &all, err) < 0)
            return -1;
    }
    return 0;
}

/* Matching on the source address excludes forwarded packets. */
[[nodiscard]] static int add_entries(const struct filter_builder *builder, struct error *err)
{
    for (size_t i = 0; i < builder->set->source_count; i++) {
        const struct ip_address *source = &builder->set->sources[i];
        struct filter entry = {.next_table = get_peer_table(builder->index),
                               .hash_at = builder->family->destination_at + builder->hash_byte};
        match_bytes(&entry, builder->family->source_at, source->bytes, ip_address_get_size(source));
        if (source->family == builder->family->af && add_filter(builder, &entry, err) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static int add_family(const struct filter_builder *builder, struct error *err)
{
    const struct links *links = builder->set->links;
    if (add_table(builder, get_peer_table(builder->index), BUCKETS, err) < 0 ||
        add_tap_tables(builder, err) < 0 || exempt_common_traffic(builder, err) < 0)
        return -1;
    for (size_t i = 0; i < links->count; i++) {
        if (links->items[i].addresses[builder->index].family && add_peer(builder, i, err) < 0)
            return -1;
    }
    return add_entries(builder, err);
}

int filters_add(const struct tc *tc, uint32_t parent, const struct filter_set *set,
                struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(families); i++) {
        struct filter_builder builder = {tc, parent,       set,
                                         i,  &families[i], choose_hash_byte(set->links, i)};
        if (builder.hash_byte >= 0 && add_family(&builder, err) < 0)
            return -1;
    }
    return 0;
}

struct filter_reader {
    uint32_t parent;
    const struct links *links;
    unsigned *families_found; /* for each link, one bit per family */
    size_t last;              /* the last matched link; the next usually follows closely */
    uint64_t digest;
};

void digest_bytes(uint64_t *digest, const void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        *digest = (*digest ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3; /* FNV-1a */
}

static struct nlattr *find_nested_attribute(struct nlattr *outer, int type)
{
    return outer ? nla_find(nla_data(outer), nla_len(outer), type) : nullptr;
}

static void digest_filter(uint64_t *digest, const struct tc_object *object)
{
    static const int hashed_attributes[] = {TCA_U32_SEL, TCA_U32_LINK, TCA_U32_CLASSID};
    digest_bytes(digest, &object->position, sizeof object->position);
    if (!text_equal(object->kind, "u32"))
        return;
    for (size_t i = 0; i < ARRAY_LEN(hashed_attributes); i++) {
        const struct nlattr *attribute =
            find_nested_attribute(object->options, hashed_attributes[i]);
        if (attribute)
            digest_bytes(digest, nla_data(attribute), (size_t)nla_len(attribute));
    }
    struct nlattr *action =
        find_nested_attribute(find_nested_attribute(object->options, TCA_U32_ACT), 1);
    struct tc_mirred mirred;
    attribute_copy(
        &mirred, sizeof mirred,
        find_nested_attribute(find_nested_attribute(action, TCA_ACT_OPTIONS), TCA_MIRRED_PARMS));
    digest_bytes(digest, &mirred.eaction, sizeof mirred.eaction);
    digest_bytes(digest, &mirred.ifindex, sizeof mirred.ifindex);
}

/* Returns the address that a peer's filter matches; family 0 for any other filter. */
static struct ip_address get_matched_peer(const struct tc_object *object, size_t family)
{
    struct ip_address address = {.family = families[family].af};
    const struct nlattr *attribute = find_nested_attribute(object->options, TCA_U32_SEL);
    size_t words = ip_address_get_size(&address) / 4;
    if (!attribute || TC_U32_HTID(object->position.handle) != get_peer_table(family) ||
        (size_t)nla_len(attribute) != sizeof(struct tc_u32_sel) + words * sizeof(struct tc_u32_key))
        return (struct ip_address){0};

    const struct tc_u32_sel *selector = nla_data(attribute);
    for (size_t i = 0; i < words; i++)
        memcpy(address.bytes + 4 * i, &selector->keys[i].val, 4);
    return address;
}

static bool leads_to_link(const struct filter_reader *reader, const struct tc_object *object,
                          size_t family, size_t index)
{
    bool is_htb = reader->parent == ROOT_HANDLE;
    uint32_t target;
    attribute_copy(&target, sizeof target,
                   find_nested_attribute(object->options, is_htb ? TCA_U32_CLASSID : TCA_U32_LINK));
    return target ==
           (is_htb ? LINK_CLASS(index) : get_link_tap_table(family, &reader->links->items[index]));
}

static void read_filter(const struct tc_object *object, void *context)
{
    struct filter_reader *reader = context;
    size_t priority = object->position.info >> 16, family = priority - FILTER_PRIORITY;
    bool is_e2c_filter = family < ARRAY_LEN(families);
    struct ip_address peer =
        is_e2c_filter ? get_matched_peer(object, family) : (struct ip_address){0};

    for (size_t offset = 0; peer.family && offset < reader->links->count; offset++) {
        size_t i = (reader->last + offset) % reader->links->count;
        if (ip_address_equal(&reader->links->items[i].addresses[family], &peer) &&
            leads_to_link(reader, object, family, i)) {
            reader->families_found[i] |= 1U << family;
            reader->last = i;
            return;
        }
    }
    /* The egress hook is shared with other programs, whose filters matter only ahead of ours. */
    if (is_e2c_filter || priority <= RELAY_PRIORITY || reader->parent == ROOT_HANDLE)
        digest_filter(&reader->digest, object);
}

int filters_read(const struct tc *tc, uint32_t parent, const struct links *links, bool *reached,
                 uint64_t *digest, struct error *err)
{
    autofree unsigned *families_found = xcalloc(links->count + 1, sizeof *families_found);
    struct filter_reader reader = {parent, links, families_found, .digest = 0xcbf29ce484222325};
    if (tc_dump(tc, RTM_GETTFILTER, parent, read_filter, &reader, err) < 0)
        return -1;
    for (size_t i = 0; i < links->count; i++) {
        const struct ip_address *addresses = links->items[i].addresses;
        reached[i] =
            families_found[i] == ((addresses[0].family ? 1U : 0) | (addresses[1].family ? 2U : 0));
    }
    *digest = reader.digest;
    return 0;
}

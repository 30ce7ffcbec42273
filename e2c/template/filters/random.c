/* random and shuffle. They use Python's generator (MT19937) and its seeding, so that an experiment
 * with a seed makes the same choices as it did under Ansible. */
#include "../builtin.h"

#include "e2c/base/digest.h"
#include "e2c/base/seed.h"
#include "e2c/base/text.h"

enum { WORDS = 624, SHIFT = 397 };

struct twister {
    uint32_t state[WORDS];
    size_t next;
};

static uint32_t mix_previous_word(const struct twister *twister, size_t offset, uint32_t factor)
{
    uint32_t previous = twister->state[offset - 1];
    return (previous ^ (previous >> 30)) * factor;
}

static size_t advance_index(struct twister *twister, size_t offset)
{
    if (offset + 1 < WORDS)
        return offset + 1;
    twister->state[0] = twister->state[WORDS - 1];
    return 1;
}

/* `number` is an unsigned integer of any size, most significant byte first. */
static void seed_from_bytes(struct twister *twister, const struct buffer *number)
{
    autofree uint32_t *key = xcalloc(number->length / 4 + 1, sizeof *key);
    size_t words = 1;
    for (size_t i = 0; i < number->length; i++) {
        uint32_t byte = (unsigned char)number->data[number->length - 1 - i];
        key[i / 4] |= byte << (8 * (i % 4));
        words = byte ? i / 4 + 1 : words;
    }
    uint32_t *state = twister->state;
    state[0] = 19650218;
    for (size_t i = 1; i < WORDS; i++)
        state[i] = mix_previous_word(twister, i, 1812433253) + (uint32_t)i;
    size_t offset = 1;
    for (size_t i = 0; i < WORDS || i < words; i++, offset = advance_index(twister, offset))
        state[offset] = (state[offset] ^ mix_previous_word(twister, offset, 1664525)) +
                        key[i % words] + (uint32_t)(i % words);
    for (size_t i = 1; i < WORDS; i++, offset = advance_index(twister, offset))
        state[offset] =
            (state[offset] ^ mix_previous_word(twister, offset, 1566083941)) - (uint32_t)offset;
    state[0] = 0x80000000;
    twister->next = 0;
}

char *template_generate_hex(const struct template_scope *scope)
{
    autovalue struct value *node = nullptr;
    autoerror struct error ignored = {0};
    if (scope && scope->variable)
        scope->variable(scope->context, "inventory_hostname", &node, &ignored);
    render_begin_impure_call();
    return seed_generate_hex(value_get_text(node));
}

[[nodiscard]] static int seed_generator(struct builtin_call_args *call, struct twister *twister,
                                        const struct value *seed_value)
{
    autobuffer struct buffer number = {0};
    autofree char *hex = nullptr;
    size_t length = value_is(seed_value, VALUE_STRING) ? seed_value->string.length : 0;
    if (!render_charge_steps(call->render, 100 + length / 8))
        return -1;
    if (!is_not_none(seed_value)) {
        hex = template_generate_hex(call->render->scope);
    } else if (is_integer(seed_value)) {
        uint64_t bits = (uint64_t)get_integer_or_default(seed_value, 0);
        hex = xasprintf("%016llx", (unsigned long long)(bits >> 63 ? -bits : bits));
    } else if (value_get_text(seed_value)) {
        value_print(&number, seed_value);
        hex =
            digest_hash_bytes("sha512", buffer_get_text(&number), number.length, call->render->err);
    } else {
        call_fail(call, "the seed must be a string or an integer");
    }
    if (!hex)
        return -1;
    hex_add_decoded(&number, hex);
    seed_from_bytes(twister, &number);
    return 0;
}

static uint32_t generate_word(struct twister *twister)
{
    uint32_t *state = twister->state;
    size_t offset = twister->next;
    twister->next = (offset + 1) % WORDS;
    uint32_t word = (state[offset] & 0x80000000) | (state[twister->next] & 0x7fffffff);
    word = state[offset] =
        state[(offset + SHIFT) % WORDS] ^ (word >> 1) ^ (word & 1 ? 0x9908b0df : 0);
    word ^= word >> 11;
    word ^= (word << 7) & 0x9d2c5680;
    word ^= (word << 15) & 0xefc60000;
    return word ^ (word >> 18);
}

/* `bound` is positive. */
static uint64_t draw_below(struct twister *twister, uint64_t bound)
{
    int bits = 64 - __builtin_clzll(bound);
    for (;;) {
        uint64_t drawn = generate_word(twister);
        if (bits <= 32)
            drawn >>= 32 - bits;
        else
            drawn |= (uint64_t)(generate_word(twister) >> (64 - bits)) << 32;
        if (drawn < bound)
            return drawn;
    }
}

[[nodiscard]] static struct value *draw_from_range(struct builtin_call_args *call,
                                                   struct twister *twister)
{
    int64_t end = get_integer_or_default(call->input, 0);
    int64_t start = get_integer_or_default(call->arg[0], 0);
    int64_t step = value_is_truthy(call->arg[1]) ? get_integer_or_default(call->arg[1], 1) : 1;
    if (step <= 0 || end <= start)
        return call_fail(call, "the range is empty");
    uint64_t count = ((uint64_t)end - (uint64_t)start - 1) / (uint64_t)step + 1;
    return value_int((int64_t)((uint64_t)start + draw_below(twister, count) * (uint64_t)step));
}

[[nodiscard]] static struct value *filter_random(struct builtin_call_args *call)
{
    struct twister twister;
    if (seed_generator(call, &twister, call->arg[2]) < 0)
        return nullptr;
    if (is_integer(call->input))
        return draw_from_range(call, &twister);
    if (call->arg[0] || call->arg[1])
        return call_fail(call, "start and step apply to a number, not a list");
    autovalue struct value *items = render_iterate(call->render, call->input);
    if (value_get_count(items) == 0)
        return items ? call_fail(call, "the list is empty") : nullptr;
    return value_ref(list_get(items, draw_below(&twister, value_get_count(items))));
}

[[nodiscard]] static struct value *filter_shuffle(struct builtin_call_args *call)
{
    struct twister twister;
    if (seed_generator(call, &twister, value_is_truthy(call->arg[0]) ? call->arg[0] : nullptr) < 0)
        return nullptr;
    struct value *list = list_slice(call->input, 0, SIZE_MAX);
    for (size_t left = value_get_count(list); left > 1; left--) {
        struct value **selected = &list->list.items[draw_below(&twister, left)];
        struct value *item = *selected;
        *selected = list->list.items[left - 1];
        list->list.items[left - 1] = item;
    }
    return list;
}

const struct builtin random_filters[] = {
    {"random", filter_random, INPUT_ANY, "start# step# seed"},
    {"shuffle", filter_shuffle, INPUT_ITEMS, "seed"},
    {0},
};

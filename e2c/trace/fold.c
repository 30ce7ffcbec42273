/* The tail holds the latest tokens. After each new token, two rules apply until neither does: a
 * loop followed by its body gains one iteration, and a segment that occurs twice in a row becomes a
 * loop. Hash chains find both in constant time for any body length; each hash match is verified. */
#include "fold.h"

#include <string.h>

enum {
    MAX_TAIL_LENGTH = 1 << 16, /* at this length the older half is flushed, and folds no further */
    SHORT_GRAM = 4,
    LONG_GRAM = 32,
    MAX_CANDIDATES = 6,
};

/* Tokens are chained by the hash of the short or long n-gram that ends with them, and loops by
 * where the tail will end after one more iteration. Links are 1-based positions. */
enum chain { BY_SHORT_GRAM, BY_LONG_GRAM, BY_NEXT_ITERATION, CHAIN_COUNT };

constexpr uint64_t HASH_BASE = 0xd6e8feb86659fd93;

struct token {
    uint64_t code; /* twice the zigzagged symbol, or twice a body's number plus one */
    uint64_t count;
    uint64_t hash; /* of the tail up to here */
    uint32_t previous[CHAIN_COUNT];
    uint16_t bucket[CHAIN_COUNT];
    bool is_chained[CHAIN_COUNT];
};

struct body {
    uint64_t hash;
    size_t length;
};

struct fold_tail {
    struct token *tokens; /* 1-based; tokens[0] holds the empty hash */
    size_t length;
    size_t capacity;
    uint32_t (*heads)[CHAIN_COUNT];
    struct pool body_bytes;
    struct body *bodies;
    size_t body_count;
    struct buffer flushed;
    struct buffer scratch;
};

static inline uint64_t hash_power(size_t exponent)
{
    uint64_t result = 1;
    for (uint64_t square = HASH_BASE; exponent; exponent >>= 1, square *= square)
        result *= exponent & 1 ? square : 1;
    return result;
}

static inline uint64_t hash_segment(const struct fold_tail *tail, size_t end, size_t length)
{
    return tail->tokens[end].hash - tail->tokens[end - length].hash * hash_power(length);
}

static void put_token(struct buffer *out, uint64_t code, uint64_t count)
{
    put_number(out, code << 1 | (count > 1));
    if (count > 1)
        put_number(out, count);
}

static void put_segment(struct buffer *out, const struct fold_tail *tail, size_t end, size_t length)
{
    for (size_t i = end - length + 1; i <= end; i++)
        put_token(out, tail->tokens[i].code, tail->tokens[i].count);
}

static const struct buffer *encode_end(struct fold_tail *tail, size_t length)
{
    tail->scratch.length = 0;
    put_segment(&tail->scratch, tail, tail->length, length);
    return &tail->scratch;
}

static void chain_last(struct fold_tail *tail, enum chain chain, uint64_t key)
{
    struct token *token = &tail->tokens[tail->length];
    size_t bucket = key & (tail->capacity - 1);
    token->is_chained[chain] = true;
    token->bucket[chain] = (uint16_t)bucket;
    token->previous[chain] = tail->heads[bucket][chain];
    tail->heads[bucket][chain] = (uint32_t)tail->length;
}

static void append_token(struct fold_tail *tail, uint64_t code, uint64_t count)
{
    uint64_t hash = tail->tokens[tail->length].hash * HASH_BASE + hash_mix(hash_mix(code) + count);
    size_t end = ++tail->length;
    tail->tokens[end] = (struct token){.code = code, .count = count, .hash = hash};
    if (end >= SHORT_GRAM)
        chain_last(tail, BY_SHORT_GRAM, hash_segment(tail, end, SHORT_GRAM) >> 40);
    if (end >= LONG_GRAM)
        chain_last(tail, BY_LONG_GRAM, hash_segment(tail, end, LONG_GRAM) >> 40);
    if (code & 1)
        chain_last(tail, BY_NEXT_ITERATION, end + tail->bodies[code >> 1].length);
}

static void drop_tokens(struct fold_tail *tail, size_t count)
{
    for (; count > 0; count--) {
        const struct token *token = &tail->tokens[tail->length--];
        for (int chain = 0; chain < CHAIN_COUNT; chain++) {
            if (token->is_chained[chain])
                tail->heads[token->bucket[chain]][chain] = token->previous[chain];
        }
    }
}

static void reserve_token(struct fold_tail *tail)
{
    size_t length = tail->length;
    size_t flushed_count = length == MAX_TAIL_LENGTH ? length / 2 : 0;
    put_segment(&tail->flushed, tail, flushed_count, flushed_count);
    if (flushed_count == 0)
        tail->capacity = length ? 2 * length : 8;
    tail->tokens = xrealloc(tail->tokens, (tail->capacity + 1) * sizeof(*tail->tokens));
    tail->tokens[0] = (struct token){0};
    free(tail->heads);
    tail->heads = xcalloc(tail->capacity, sizeof(*tail->heads));
    tail->length = 0;
    for (size_t i = flushed_count + 1; i <= length; i++)
        append_token(tail, tail->tokens[i].code, tail->tokens[i].count);
}

/* Returns the position of a loop that is followed by exactly its body, or 0. */
static size_t find_next_iteration(struct fold_tail *tail)
{
    size_t end = tail->length;
    size_t position = tail->heads[end & (tail->capacity - 1)][BY_NEXT_ITERATION];
    for (; position; position = tail->tokens[position].previous[BY_NEXT_ITERATION]) {
        size_t number = tail->tokens[position].code >> 1;
        const struct body *body = &tail->bodies[number];
        if (position + body->length != end || hash_segment(tail, end, body->length) != body->hash)
            continue;
        const struct buffer *bytes = encode_end(tail, body->length);
        struct input stored_body = pool_get(&tail->body_bytes, number);
        if (input_get_remaining(&stored_body) == bytes->length &&
            !memcmp(stored_body.cursor, bytes->data, bytes->length))
            return position;
    }
    return 0;
}

static bool tokens_equal(const struct token *a, const struct token *b)
{
    return a->code == b->code && a->count == b->count;
}

static bool ends_twice(const struct fold_tail *tail, size_t length)
{
    size_t end = tail->length;
    if (2 * length > end || !tokens_equal(&tail->tokens[end], &tail->tokens[end - length]) ||
        hash_segment(tail, end, length) != hash_segment(tail, end - length, length))
        return false;
    for (size_t i = end - length + 1; i < end; i++) {
        if (!tokens_equal(&tail->tokens[i], &tail->tokens[i - length]))
            return false;
    }
    return true;
}

/* Returns the length of a segment that occurs twice at the end of the tail, or 0. */
static size_t find_repeat(const struct fold_tail *tail)
{
    for (size_t length = 2; length < SHORT_GRAM; length++) {
        if (ends_twice(tail, length))
            return length;
    }
    size_t end = tail->length;
    for (int chain = BY_SHORT_GRAM; chain <= BY_LONG_GRAM; chain++) {
        size_t position = tail->tokens[end].previous[chain];
        for (int attempt = 0; 2 * position >= end && attempt < MAX_CANDIDATES; attempt++) {
            if (ends_twice(tail, end - position))
                return end - position;
            position = tail->tokens[position].previous[chain];
        }
    }
    return 0;
}

static size_t number_body(struct fold_tail *tail, size_t length)
{
    const struct buffer *bytes = encode_end(tail, length);
    size_t number = pool_add(&tail->body_bytes, bytes->data, bytes->length);
    if (number == tail->body_count)
        *APPEND(tail->bodies, tail->body_count) =
            (struct body){hash_segment(tail, tail->length, length), length};
    return number;
}

static void push_token(struct fold_tail *tail, uint64_t code, uint64_t count)
{
    if (tail->length == tail->capacity)
        reserve_token(tail);
    for (;;) {
        if (tail->length > 0 && tail->tokens[tail->length].code == code) {
            count += tail->tokens[tail->length].count;
            drop_tokens(tail, 1);
        }
        append_token(tail, code, count);
        size_t loop = find_next_iteration(tail);
        size_t length = loop ? 0 : find_repeat(tail);
        if (loop) {
            code = tail->tokens[loop].code;
            count = tail->tokens[loop].count + 1;
            drop_tokens(tail, tail->length - loop + 1);
        } else if (length) {
            code = 2 * number_body(tail, length) + 1;
            count = 2;
            drop_tokens(tail, 2 * length);
        } else {
            return;
        }
    }
}

static uint64_t encode_symbol(int64_t symbol)
{
    return 2 * (symbol < 0 ? 2 * (uint64_t)~symbol + 1 : 2 * (uint64_t)symbol);
}

void fold_start_run(struct fold *fold, int64_t symbol)
{
    if (fold->run > 0) {
        if (!fold->tail)
            fold->tail = xcalloc(1, sizeof(*fold->tail));
        push_token(fold->tail, encode_symbol(fold->symbol), fold->run);
    }
    fold->symbol = symbol;
    fold->run = 1;
}

void fold_finish(struct fold *fold, struct buffer *out)
{
    struct fold_tail *tail = fold->tail;
    if (tail) {
        push_token(tail, encode_symbol(fold->symbol), fold->run);
        pool_write(&tail->body_bytes, out);
        buffer_add(out, buffer_get_text(&tail->flushed), tail->flushed.length);
        put_segment(out, tail, tail->length, tail->length);
    } else {
        put_number(out, 0);
        if (fold->run > 0)
            put_token(out, encode_symbol(fold->symbol), fold->run);
    }
    fold_clear(fold);
}

void fold_clear(struct fold *fold)
{
    struct fold_tail *tail = fold->tail;
    *fold = (struct fold){0};
    if (!tail)
        return;
    free(tail->tokens);
    free(tail->heads);
    pool_clear(&tail->body_bytes);
    free(tail->bodies);
    buffer_clear(&tail->flushed);
    buffer_clear(&tail->scratch);
    free(tail);
}

size_t fold_estimate_memory(const struct fold *fold)
{
    const struct fold_tail *tail = fold->tail;
    if (!tail)
        return 0;
    return tail->capacity * (sizeof(*tail->tokens) + sizeof(*tail->heads)) + tail->flushed.length +
           tail->body_bytes.bytes.length + tail->body_count * sizeof(*tail->bodies);
}

void column_finish(struct column *column, struct buffer *out)
{
    /* Without their lengths, all constant columns share one sequence. */
    if (!column->fold.tail && column->fold.run > 0)
        column->fold.run = 1;
    fold_finish(&column->fold, out);
}

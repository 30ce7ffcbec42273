#include "sequence.h"

#include <stdckdint.h>

/* A loop has at least two iterations and lengths are bounded, which also bounds the nesting. */
constexpr uint64_t MAX_SEQUENCE_LENGTH = (uint64_t)1 << 60;

struct sequence_token sequence_read_token(const struct sequence *sequence, struct input *tokens)
{
    uint64_t head = get_number(tokens);
    struct sequence_token token = {.count = head & 1 ? get_number(tokens) : 1};
    uint64_t number = head >> 2;
    if (!(head & 2))
        token.symbol = number & 1 ? ~(int64_t)(number >> 1) : (int64_t)(number >> 1);
    else if (number < sequence->body_count && token.count >= 2)
        token.body = &sequence->bodies[number];
    else
        tokens->is_bad = true;
    return token;
}

static uint64_t get_iteration_length(const struct sequence_token *token)
{
    return token->body ? token->body->length : 1;
}

static uint64_t get_iteration_delta(const struct sequence_token *token)
{
    if (token->body)
        return token->body->delta_sum;
    return token->symbol & 1 ? 0 : (uint64_t)(token->symbol / 2);
}

static bool measure_segment(const struct sequence *sequence, struct input in,
                            struct segment *segment)
{
    *segment = (struct segment){.tokens = in};
    while (input_get_remaining(&in) > 0) {
        struct sequence_token token = sequence_read_token(sequence, &in);
        uint64_t length = 0;
        if (in.is_bad || token.count == 0 ||
            ckd_mul(&length, token.count, get_iteration_length(&token)) ||
            ckd_add(&segment->length, segment->length, length) ||
            segment->length > MAX_SEQUENCE_LENGTH)
            return false;
        segment->delta_sum += token.count * get_iteration_delta(&token);
    }
    return true;
}

bool sequence_parse(struct sequence *sequence, struct input in)
{
    size_t count = get_count(&in);
    *sequence =
        (struct sequence){.bodies = count ? xcalloc(count, sizeof(struct segment)) : nullptr};
    for (; sequence->body_count < count; sequence->body_count++) {
        struct segment *body = &sequence->bodies[sequence->body_count];
        if (!measure_segment(sequence, get_bytes(&in), body) || body->length == 0)
            return false;
    }
    return !in.is_bad && measure_segment(sequence, in, &sequence->top);
}

void sequence_clear(struct sequence *sequence)
{
    free(sequence->bodies);
    *sequence = (struct sequence){0};
}

void walk_start(struct sequence_walk *walk, const struct sequence *sequence, int64_t base)
{
    size_t deepest = 1 + (sequence->body_count < 60 ? sequence->body_count : 60);
    *walk = (struct sequence_walk){.sequence = sequence,
                                   .frames = xcalloc(deepest, sizeof(struct walk_frame)),
                                   .depth = 1,
                                   .last = (uint64_t)base};
    walk->frames[0] = (struct walk_frame){&sequence->top, sequence->top.tokens, 0};
}

bool walk_next_symbol(struct sequence_walk *walk, int64_t *symbol)
{
    while (walk->run_left == 0) {
        if (walk->depth == 0)
            return false;
        struct walk_frame *frame = &walk->frames[walk->depth - 1];
        if (input_get_remaining(&frame->left) > 0) {
            struct sequence_token token = sequence_read_token(walk->sequence, &frame->left);
            if (token.body) {
                walk->frames[walk->depth++] =
                    (struct walk_frame){token.body, token.body->tokens, token.count - 1};
            } else {
                walk->symbol = token.symbol;
                walk->run_left = token.count;
            }
        } else if (frame->remaining_iterations > 0) {
            frame->remaining_iterations--;
            frame->left = frame->segment->tokens;
        } else {
            walk->depth--;
        }
    }
    walk->run_left--;
    *symbol = walk->symbol;
    return true;
}

static int64_t apply_symbol(int64_t symbol, uint64_t *last)
{
    if (symbol & 1)
        return (symbol - 1) / 2;
    *last += (uint64_t)(symbol / 2);
    return (int64_t)*last;
}

bool walk_next_value(struct sequence_walk *walk, int64_t *value)
{
    int64_t symbol = 0;
    if (!walk_next_symbol(walk, &symbol)) {
        if (walk->sequence->top.length != 1)
            return false;
        symbol = walk->symbol;
    }
    *value = apply_symbol(symbol, &walk->last);
    return true;
}

void walk_clear(struct sequence_walk *walk)
{
    free(walk->frames);
    walk->frames = nullptr;
}

bool column_get_value(const struct sequence *sequence, int64_t base, uint64_t index, int64_t *value)
{
    if (sequence->top.length == 1)
        index = 0;
    uint64_t last = (uint64_t)base;
    struct input left = sequence->top.tokens;
    while (input_get_remaining(&left) > 0) {
        struct sequence_token token = sequence_read_token(sequence, &left);
        uint64_t iterations = index / get_iteration_length(&token);
        uint64_t skipped = iterations < token.count ? iterations : token.count;
        index -= skipped * get_iteration_length(&token);
        last += skipped * get_iteration_delta(&token);
        if (skipped == token.count)
            continue;
        if (!token.body) {
            *value = apply_symbol(token.symbol, &last);
            return true;
        }
        left = token.body->tokens;
    }
    return false;
}

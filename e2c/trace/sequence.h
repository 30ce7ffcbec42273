/* Reads the output of fold.h in place, without expanding it. */
#pragma once

#include "bytes.h"

struct segment {
    struct input tokens;
    uint64_t length;    /* in symbols, after expansion */
    uint64_t delta_sum; /* for a column: the total change of the value, modulo 2^64 */
};

struct sequence {
    struct segment *bodies; /* each references only earlier bodies */
    size_t body_count;
    struct segment top;
};

struct sequence_token {
    const struct segment *body; /* NULL for a symbol */
    int64_t symbol;
    uint64_t count;
};

/* Validates all of `in`, so that the functions below cannot fail. Borrows its bytes. Call
 * sequence_clear() even after a failure. */
[[nodiscard]] bool sequence_parse(struct sequence *sequence, struct input in);
void sequence_clear(struct sequence *sequence);

/* Consumes one token from `tokens`, a non-empty copy of a segment's `tokens`. */
struct sequence_token sequence_read_token(const struct sequence *sequence, struct input *tokens);

struct walk_frame {
    const struct segment *segment;
    struct input left;
    uint64_t remaining_iterations;
};

struct sequence_walk {
    const struct sequence *sequence;
    struct walk_frame *frames;
    size_t depth;
    int64_t symbol;
    uint64_t run_left;
    uint64_t last; /* a column's current value */
};

/* `base` is used only for a column. */
void walk_start(struct sequence_walk *walk, const struct sequence *sequence, int64_t base);
bool walk_next_symbol(struct sequence_walk *walk, int64_t *symbol); /* false at the end */
bool walk_next_value(struct sequence_walk *walk,
                     int64_t *value); /* a single-value column repeats indefinitely */
void walk_clear(struct sequence_walk *walk);
#define autowalk [[gnu::cleanup(walk_clear)]]

/* Stores a column's value at `index`. Returns false if `index` is past the end. */
bool column_get_value(const struct sequence *sequence, int64_t base, uint64_t index,
                      int64_t *value);

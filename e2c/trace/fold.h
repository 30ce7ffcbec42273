/* The compressor: incrementally folds a stream of numbers into nested loops. sequence.h reads its
 * output. */
#pragma once

#include "bytes.h"

/* Initialize with {0}. */
struct fold {
    int64_t symbol; /* of the current run, which may still grow */
    uint64_t run;
    struct fold_tail *tail; /* NULL until there is a second run */
};

void fold_start_run(struct fold *fold, int64_t symbol);

/* `symbol` must fit in 61 bits. */
static inline void fold_add(struct fold *fold, int64_t symbol)
{
    if (symbol == fold->symbol)
        fold->run++;
    else
        fold_start_run(fold, symbol);
}

void fold_finish(struct fold *fold, struct buffer *out); /* also clears `fold` */
void fold_clear(struct fold *fold);
size_t fold_estimate_memory(const struct fold *fold); /* approximate, in bytes */

/* The values of one argument, delta-encoded before folding. A tag that counts iterations is thus
 * one run, and ranks whose peers differ by an offset differ only in `base`. Negative values are
 * special constants such as "any", and are stored unchanged. Initialize with {0}. */
struct column {
    struct fold fold;
    int64_t base; /* the first non-negative value */
    int64_t last;
    bool has_base;
};

constexpr int64_t COLUMN_LIMIT = (int64_t)1 << 58; /* values are clamped to this magnitude */

static inline void column_add(struct column *column, int64_t value)
{
    if (value < 0) {
        fold_add(&column->fold, 2 * (value < -COLUMN_LIMIT ? -COLUMN_LIMIT : value) + 1);
        return;
    }
    value = value > COLUMN_LIMIT ? COLUMN_LIMIT : value;
    if (!column->has_base) {
        column->base = column->last = value;
        column->has_base = true;
    }
    fold_add(&column->fold, 2 * (value - column->last));
    column->last = value;
}

/* Writes the sequence, which together with `base` gives the values, and clears the fold. */
void column_finish(struct column *column, struct buffer *out);

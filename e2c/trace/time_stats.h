/* Statistics of the time between calls, in a size independent of the rank and iteration counts. */
#pragma once

#include "bytes.h"

/* The times of one transition between two steps, in nanoseconds. Initialize with {0}. */
struct time_stats {
    uint64_t count;
    uint64_t sum, min, max;
    double squares;
    uint64_t inside;
};

static inline void time_stats_add(struct time_stats *stats, uint64_t compute, uint64_t inside)
{
    stats->min = stats->count++ == 0 || compute < stats->min ? compute : stats->min;
    stats->max = compute > stats->max ? compute : stats->max;
    stats->sum += compute;
    stats->squares += (double)compute * (double)compute;
    stats->inside += inside;
}

void put_time_stats(struct buffer *out, const struct time_stats *stats);
struct time_stats get_time_stats(struct input *in);

/* The key of a transition. Steps are 1-based here, and a rank's first call comes from 0. */
static inline uint64_t make_edge_key(size_t from, size_t to)
{
    return (uint64_t)from << 32 | to;
}

/* The transition times of all ranks. Initialize with {0}. */
struct timetable {
    struct pool keys;
    struct edge_total *edges;
    size_t edge_count;
    struct rank_times *ranks;
    size_t rank_count;
};

void timetable_add_rank(struct timetable *table, uint64_t elapsed);
void timetable_add(struct timetable *table, uint64_t key, const struct time_stats *stats);

/* Writes the keys and each rank's class to `structure`, and the statistics to `times`. */
void timetable_write(const struct timetable *table, struct buffer *structure, struct buffer *times);
void timetable_clear(struct timetable *table);

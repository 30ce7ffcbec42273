/* Means over all ranks would replay an imbalanced program as a balanced one, and per-rank means
 * would grow with the rank count. Ranks are therefore clustered into a fixed number of classes by
 * their distribution of compute time, and each class has its own means. */
#include "time_stats.h"

#include "format.h"

#include <math.h>
#include <string.h>

/* With more than TIME_CLASSES ranks, those within this fraction of their compute time share a
 * class. */
constexpr double CLASS_TOLERANCE = 0.02;

struct edge_total {
    uint64_t count, min, max;
    double sum, squares, inside;
};

struct edge_share {
    size_t edge;
    double count, sum;
};

struct rank_times {
    struct edge_share *shares;
    size_t share_count;
    double elapsed, compute, inside;
};

void put_time_stats(struct buffer *out, const struct time_stats *stats)
{
    uint64_t squares;
    memcpy(&squares, &stats->squares, sizeof(squares));
    uint64_t numbers[] = {stats->count, stats->sum, stats->min, stats->max, stats->inside};
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        put_number(out, numbers[i]);
    put_number(out, squares);
}

struct time_stats get_time_stats(struct input *in)
{
    struct time_stats stats = {0};
    uint64_t *numbers[] = {&stats.count, &stats.sum, &stats.min, &stats.max, &stats.inside};
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        *numbers[i] = get_number(in);
    uint64_t squares = get_number(in);
    memcpy(&stats.squares, &squares, sizeof(squares));
    return stats;
}

void timetable_add_rank(struct timetable *table, uint64_t elapsed)
{
    APPEND(table->ranks, table->rank_count)->elapsed = (double)elapsed;
}

void timetable_add(struct timetable *table, uint64_t key, const struct time_stats *stats)
{
    size_t number = pool_add(&table->keys, &key, sizeof(key));
    if (number == table->edge_count)
        APPEND(table->edges, table->edge_count)->min = stats->min;
    struct edge_total *edge = &table->edges[number];
    edge->count += stats->count;
    edge->min = stats->min < edge->min ? stats->min : edge->min;
    edge->max = stats->max > edge->max ? stats->max : edge->max;
    edge->sum += (double)stats->sum;
    edge->squares += stats->squares;
    edge->inside += (double)stats->inside;

    struct rank_times *rank = &table->ranks[table->rank_count - 1];
    *APPEND(rank->shares, rank->share_count) =
        (struct edge_share){number, (double)stats->count, (double)stats->sum};
    rank->compute += (double)stats->sum;
    rank->inside += (double)stats->inside;
}

/* Returns the compute time that would be misattributed if `rank` used `centre_means`. */
static double compute_distance(const struct rank_times *rank, const double *centre_means)
{
    double total = 0;
    for (size_t i = 0; i < rank->share_count; i++) {
        const struct edge_share *fraction = &rank->shares[i];
        total += fabs(fraction->sum - fraction->count * centre_means[fraction->edge]);
    }
    return total;
}

/* Each new class is centred on the rank that is farthest from the existing classes. */
static uint8_t *classify_ranks(const struct timetable *table)
{
    uint8_t *classes = xcalloc(table->rank_count + 1, 1);
    if (table->rank_count <= TIME_CLASSES) {
        for (size_t i = 0; i < table->rank_count; i++)
            classes[i] = (uint8_t)i;
        return classes;
    }
    autofree double *nearest = xcalloc(table->rank_count, sizeof(double));
    const struct rank_times *centre = &table->ranks[0];
    for (int next = 0; centre && next < TIME_CLASSES; next++) {
        autofree double *means = xcalloc(table->edge_count + 1, sizeof(double));
        for (size_t i = 0; i < centre->share_count; i++)
            means[centre->shares[i].edge] = centre->shares[i].sum / centre->shares[i].count;
        centre = nullptr;
        double max_distance = 0;
        for (size_t i = 0; i < table->rank_count; i++) {
            double gap = compute_distance(&table->ranks[i], means);
            if (next == 0 || gap < nearest[i]) {
                nearest[i] = gap;
                classes[i] = (uint8_t)next;
            }
            if (nearest[i] > max_distance &&
                nearest[i] > CLASS_TOLERANCE * table->ranks[i].compute) {
                max_distance = nearest[i];
                centre = &table->ranks[i];
            }
        }
    }
    return classes;
}

static double get_inside_fraction(double inside, double elapsed)
{
    return inside < elapsed ? inside / elapsed : (double)(inside > 0);
}

static void write_totals(const struct timetable *table, struct buffer *out)
{
    double longest = 0, elapsed = 0, inside = 0, minimum = 1, maximum = 0;
    for (size_t i = 0; i < table->rank_count; i++) {
        const struct rank_times *rank = &table->ranks[i];
        longest = fmax(longest, rank->elapsed);
        elapsed += rank->elapsed;
        inside += fmin(rank->inside, rank->elapsed);
        minimum = fmin(minimum, get_inside_fraction(rank->inside, rank->elapsed));
        maximum = fmax(maximum, get_inside_fraction(rank->inside, rank->elapsed));
    }
    put_fixed(out, (uint64_t)longest, 8);
    double shares[] = {get_inside_fraction(inside, elapsed), minimum, maximum};
    for (size_t i = 0; i < ARRAY_LEN(shares); i++)
        put_fixed(out, (uint64_t)(shares[i] * UINT16_MAX + 0.5), 2);
}

static void write_edge(const struct edge_total *edge, const struct edge_share *by_class,
                       struct buffer *out)
{
    double count = (double)edge->count;
    double mean = edge->sum / count;
    put_fixed(out, edge->count, 8);
    put_duration(out, mean);
    put_duration(out, (double)edge->min);
    put_duration(out, (double)edge->max);
    put_duration(out, sqrt(fmax(0, edge->squares / count - mean * mean)));
    put_duration(out, edge->inside / count);
    for (size_t i = 0; i < TIME_CLASSES; i++)
        put_duration(out, by_class[i].count > 0 ? by_class[i].sum / by_class[i].count : 0);
}

void timetable_write(const struct timetable *table, struct buffer *structure, struct buffer *times)
{
    autofree uint8_t *classes = classify_ranks(table);
    autofree struct edge_share *sums = xcalloc(table->edge_count + 1, TIME_CLASSES * sizeof(*sums));
    for (size_t i = 0; i < table->rank_count; i++) {
        const struct rank_times *rank = &table->ranks[i];
        for (size_t j = 0; j < rank->share_count; j++) {
            struct edge_share *sum = &sums[rank->shares[j].edge * TIME_CLASSES + classes[i]];
            sum->count += rank->shares[j].count;
            sum->sum += rank->shares[j].sum;
        }
    }
    write_totals(table, times);
    put_number(structure, table->edge_count);
    for (size_t i = 0; i < table->edge_count; i++) {
        uint64_t key;
        memcpy(&key, pool_get(&table->keys, i).cursor, sizeof(key));
        put_number(structure, key >> 32);
        put_number(structure, key & UINT32_MAX);
        write_edge(&table->edges[i], &sums[i * TIME_CLASSES], times);
    }
    for (size_t i = 0; i < table->rank_count; i += 2)
        put_fixed(structure, (uint64_t)(classes[i] | classes[i + 1] << 4), 1);
}

void timetable_clear(struct timetable *table)
{
    for (size_t i = 0; i < table->rank_count; i++)
        free(table->ranks[i].shares);
    free(table->ranks);
    free(table->edges);
    pool_clear(&table->keys);
}

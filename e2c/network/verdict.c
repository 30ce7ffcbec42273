#include "verdict.h"

#include "statistics.h"

#include <math.h>
#include <sys/param.h>

constexpr double JITTER_TOLERANCE = 0.25;
constexpr double RATE_TOLERANCE = 0.05;
constexpr double BACKGROUND_LOSS = 0.001;      /* unrequested loss below this is never a mismatch */
constexpr double BACKGROUND_REORDERING = 0.01; /* processors may swap packets on any path */
constexpr double SATURATED = 0.85;             /* of processor time */
constexpr double STALL_S = 0.02;

enum { MIN_PINGS = 8, MIN_SLICES = 6, MIN_PACKETS = 100, MIN_EXPECTED = 10 };

static const char NO_ANSWER[] = "no probe was answered, even unshaped: is UDP filtered?";
static const char TOO_FEW[] = "too few packets to tell";
static const char TOO_NOISY[] = "the machine is too busy or too slow to tell";

const char *verdict_get_name(enum network_verdict verdict)
{
    static const char *const names[] = {"ok", "inconclusive", "mismatch"};
    return names[verdict];
}

static struct link_check set_verdict(struct link_check check, enum network_verdict verdict,
                                     const char *reason)
{
    check.verdict = verdict;
    check.reason = reason;
    return check;
}

double get_expected_loss(const struct shape *shape)
{
    return 1 - (1 - shape->loss_percent / 100) * (1 - shape->corrupt_percent / 100);
}

bool loses_more_than(const struct stream_measurement *train, double share)
{
    double sent = (double)train->sent;
    double lost = fmin(fmax(sent - (double)train->received, 0), sent);
    return proportion_interval(lost, sent, Z_CERTAIN).low > (share > 0 ? share : BACKGROUND_LOSS);
}

bool rate_is_measurable(const struct shape *shape)
{
    return shape->rate_bps && get_expected_loss(shape) <= 0.8;
}

static double get_lateness(const struct probe_load *load, double quantile)
{
    autoseries struct series late = series_copy(load->lateness_s, load->lateness_s_count);
    return series_get_quantile(&late, quantile);
}

static bool was_saturated(const struct probe_load *load)
{
    return load->busy_share > SATURATED;
}

double get_early_transit_time(const struct shape *shape, const struct delay_measurement *pings)
{
    autoseries struct series bare = series_copy(pings->bare_s, pings->bare_s_count);
    double shortest = ((double)shape->delay_us - (double)shape->jitter_us) / 1e6 -
                      (shape->compensate ? series_get_median(&bare) / 2 : 0);
    return shape->reorder_percent > 0 && shortest >= 4 * MIN_DELAY_TOLERANCE_S ? shortest / 2 : 0;
}

/* The one-way delays that a sample's pings measured. */
struct delays {
    struct series series; /* round trips, shaped outbound */
    double path;          /* the baseline to subtract */
    double path_uncertainty;
    double load_allowance; /* extra delay that a busy machine can explain */
    const char *obstacle;
};

static struct delays get_delays(const struct link_sample *sample)
{
    autoseries struct series bare = series_copy(sample->pings.bare_s, sample->pings.bare_s_count);
    double round_trip = series_get_median(&bare);
    struct delays delays = {
        .series = series_copy(sample->pings.shaped_s, sample->pings.shaped_s_count),
        .path = sample->shape.compensate ? round_trip / 2 : round_trip,
        .path_uncertainty = series_median_uncertainty(&bare),
        .load_allowance = 4 * get_lateness(&sample->pings.load, 0.9) +
                          2 * (series_get_quantile(&bare, 0.9) - series_get_quantile(&bare, 0)) +
                          (was_saturated(&sample->pings.load) ? STALL_S : 0)};

    double early = get_early_transit_time(&sample->shape, &sample->pings);
    if (early > 0)
        series_drop_below(&delays.series, round_trip + early);
    if (!bare.count)
        delays.obstacle = NO_ANSWER;
    else if (sample->shape.reorder_percent > 0 && early <= 0)
        delays.obstacle = "delayed packets cannot be told from reordered ones";
    else if (MIN(bare.count, delays.series.count) < MIN_PINGS)
        delays.obstacle = TOO_FEW;
    return delays;
}

/* Computes the moments of a delay that is uniform within the jitter, and clamped at zero. */
static void get_expected_moments(const struct shape *shape, double *mean, double *deviation)
{
    double delay = (double)shape->delay_us / 1e6, jitter = (double)shape->jitter_us / 1e6;
    *mean = delay;
    *deviation = jitter / sqrt(3);
    if (jitter > delay) {
        *mean = pow(delay + jitter, 2) / (4 * jitter);
        *deviation = sqrt(pow(delay + jitter, 3) / (6 * jitter) - *mean * *mean);
    }
}

static struct link_check check_delay(const struct shape *shape, const struct delays *delays)
{
    const struct series *series = &delays->series;
    struct link_check check = {"delay", "ms", (double)shape->delay_us / 1e3,
                               NAN,     NAN,  (double)series->count};
    if (delays->obstacle)
        return set_verdict(check, VERDICT_INCONCLUSIVE, delays->obstacle);

    double requested, spread, jitter = (double)shape->jitter_us / 1e6;
    get_expected_moments(shape, &requested, &spread);
    double centre = jitter > 0 ? series_get_mean(series) : series_get_median(series);
    double uncertainty = delays->path_uncertainty +
                         (jitter > 0 ? Z_99 * series_get_deviation(series) / sqrt(check.samples)
                                     : series_median_uncertainty(series));
    double error = centre - delays->path - requested;
    double tolerance = shape_get_delay_tolerance_s(shape, requested);
    check.measured = (centre - delays->path) * 1e3;
    check.uncertainty = uncertainty * 1e3;

    /* A delay within the tolerance of zero must still be detected. */
    double needed = requested > 0 && error < 0 ? fmin(tolerance, requested / 2) : tolerance;
    if (fabs(error) <= needed && uncertainty <= tolerance)
        return set_verdict(check, VERDICT_OK, nullptr);
    double mismatch_threshold = tolerance + 2 * uncertainty;
    if (error < -mismatch_threshold)
        return set_verdict(check, VERDICT_MISMATCH, "shorter than asked");
    double fastest_error = series_get_quantile(series, 0) - delays->path - requested + jitter;
    if (error > mismatch_threshold + delays->load_allowance &&
        fastest_error > tolerance + delays->load_allowance)
        return set_verdict(check, VERDICT_MISMATCH, "longer than asked");
    return set_verdict(check, VERDICT_INCONCLUSIVE,
                       jitter > delays->load_allowance ? TOO_FEW : TOO_NOISY);
}

static struct link_check check_jitter(const struct shape *shape, const struct delays *delays)
{
    struct link_check check = {"jitter", "ms", (double)shape->jitter_us / 1e3,
                               NAN,      NAN,  (double)delays->series.count};
    if (delays->obstacle)
        return set_verdict(check, VERDICT_INCONCLUSIVE, delays->obstacle);

    double mean, expected;
    get_expected_moments(shape, &mean, &expected);
    double ratio = series_get_deviation(&delays->series) / expected;
    double chance = Z_99 * sqrt((shape->jitter_us > shape->delay_us ? 0.5 : 0.2) / check.samples);
    double noise = fmax(delays->load_allowance, MIN_DELAY_TOLERANCE_S) / expected;
    /* A few stalls inflate the standard deviation, but not the interquartile range. */
    double middle =
        series_get_quantile(&delays->series, 0.75) - series_get_quantile(&delays->series, 0.25);
    check.measured = check.requested * ratio;
    check.uncertainty = check.measured * chance;

    if (fabs(ratio - 1) <= JITTER_TOLERANCE && chance <= JITTER_TOLERANCE)
        return set_verdict(check, VERDICT_OK, nullptr);
    if (ratio < 1 - JITTER_TOLERANCE - 2 * chance)
        return set_verdict(check, VERDICT_MISMATCH, "less than asked");
    if (middle / expected > 4 * (1 + JITTER_TOLERANCE + 2 * chance) + noise)
        return set_verdict(check, VERDICT_MISMATCH, "more than asked");
    return set_verdict(check, VERDICT_INCONCLUSIVE,
                       chance > JITTER_TOLERANCE ? TOO_FEW : TOO_NOISY);
}

/* An observed and a requested proportion of packets. */
struct proportion {
    const char *name;
    double requested;
    struct interval expected;
    double hits, trials;
    bool may_be_high, may_be_low; /* because of the machine's load */
};

static struct link_check check_proportion(struct proportion share)
{
    struct link_check check = {share.name, "%", share.requested * 100, NAN, NAN, share.trials};
    if (share.trials <= 0)
        return set_verdict(check, VERDICT_INCONCLUSIVE, TOO_FEW);

    double hits = fmin(fmax(share.hits, 0), share.trials), seen = hits / share.trials;
    struct interval stated = proportion_interval(hits, share.trials, Z_99);
    struct interval likely = proportion_interval(hits, share.trials, Z_999);
    struct interval certain = proportion_interval(hits, share.trials, Z_CERTAIN);
    check.measured = seen * 100;
    check.uncertainty = fmax(stated.high - seen, seen - stated.low) * 100;

    if (certain.low > (share.expected.high > 0 ? share.expected.high : BACKGROUND_LOSS))
        return share.may_be_high ? set_verdict(check, VERDICT_INCONCLUSIVE, TOO_NOISY)
                                 : set_verdict(check, VERDICT_MISMATCH, "more than asked");
    if (certain.high < share.expected.low)
        return share.may_be_low ? set_verdict(check, VERDICT_INCONCLUSIVE, TOO_NOISY)
                                : set_verdict(check, VERDICT_MISMATCH, "less than asked");

    bool agrees = likely.low <= share.expected.high && likely.high >= share.expected.low;
    bool is_enough = share.requested > 0 ? share.trials * share.requested >= MIN_EXPECTED
                                         : share.trials >= MIN_PACKETS;
    return agrees && is_enough ? set_verdict(check, VERDICT_OK, nullptr)
                               : set_verdict(check, VERDICT_INCONCLUSIVE, TOO_FEW);
}

static void add_check(struct network_evaluation *evaluation, struct link_check check)
{
    evaluation->checks[evaluation->count++] = check;
    evaluation->verdict = MAX(evaluation->verdict, check.verdict);
}

static bool has_local_drops(const struct stream_measurement *stream, bool emulator_dropped)
{
    return emulator_dropped || stream->overflow > 0;
}

/* The expected ranges allow for netem, where a duplicate can replace a lost packet and is itself
 * subject to loss, and where a flipped bit in the sender's MAC address is harmless. */
static void check_train(struct network_evaluation *evaluation, const struct link_sample *sample,
                        bool emulator_dropped)
{
    const struct shape *shape = &sample->shape;
    const struct stream_measurement *train = &sample->train;
    double sent = (double)train->sent, received = (double)train->received;
    double lost = get_expected_loss(shape), loss = shape->loss_percent / 100;
    double duplicate_share = shape->duplicate_percent / 100, early = shape->reorder_percent / 100;
    bool stalled = get_lateness(&train->load, 1) > STALL_S || was_saturated(&train->load);
    bool has_late_tail = pow(lost, (double)train->missing_tail) < 1e-6;
    bool leaked = has_local_drops(train, emulator_dropped) ||
                  (stalled && (has_late_tail || shape->queue_packets ||
                               loses_more_than(&sample->bare_train, 0)));

    double min_lost = loss >= 1 ? 1 : (loss + 0.85 * (lost - loss)) * (1 - duplicate_share);
    struct link_check check = check_proportion(
        (struct proportion){shape->corrupt_percent > 0 ? "loss_and_corrupt" : "loss",
                            lost,
                            {min_lost, lost},
                            sent - received,
                            sent,
                            .may_be_high = leaked});
    if (!train->is_answered)
        check.reason = NO_ANSWER;
    add_check(evaluation, check);

    if (duplicate_share > 0 && lost < 1)
        add_check(evaluation, check_proportion((struct proportion){
                                  "duplicate",
                                  duplicate_share,
                                  {duplicate_share * pow(1 - lost, 2), duplicate_share},
                                  (double)train->duplicates,
                                  received,
                                  .may_be_low = leaked}));
    if (early > 0 && lost < 1)
        add_check(evaluation, check_proportion((struct proportion){
                                  "reorder",
                                  early,
                                  {early, early * (1 + duplicate_share)},
                                  (double)train->early,
                                  get_early_transit_time(shape, &sample->pings) > 0 ? received : 0,
                                  .may_be_low = stalled || get_lateness(&train->load, 0.9) >
                                                               MIN_DELAY_TOLERANCE_S}));
    else if (shape->jitter_us && lost < 1)
        add_check(evaluation, check_proportion((struct proportion){"reorder",
                                                                   0,
                                                                   {0, BACKGROUND_REORDERING},
                                                                   (double)train->out_of_order,
                                                                   received,
                                                                   .may_be_high = stalled}));
}

/* The first third may still be using the burst allowance. */
static struct series get_steady_slices(const struct stream_measurement *throughput)
{
    size_t first = throughput->slice_rates_count / 3;
    struct series series =
        series_copy(throughput->slice_rates + first, throughput->slice_rates_count - first);
    for (size_t i = 0; i < series.count; i++)
        series.items[i] *= 8 * (double)throughput->size;
    return series;
}

double get_throughput_bps(const struct stream_measurement *throughput)
{
    autoseries struct series slices = get_steady_slices(throughput);
    return series_get_median(&slices);
}

static const char *find_rate_obstacle(const struct link_sample *sample, size_t slices)
{
    if (!rate_is_measurable(&sample->shape))
        return "the link loses too much to be filled";
    if (!sample->pings.bare_s_count)
        return NO_ANSWER;
    if (!sample->has_bare_throughput)
        return "there was no time to measure it: use --validate full";
    if (!sample->has_throughput)
        return "the nodes cannot send that fast, even unshaped";
    return slices < MIN_SLICES ? TOO_FEW : nullptr;
}

static const char *explain_low_rate(const struct link_sample *sample, bool emulator_dropped)
{
    const struct shape *shape = &sample->shape;
    double requested = (double)shape->rate_bps;
    if (get_throughput_bps(&sample->bare_throughput) < requested * (1 + RATE_TOLERANCE))
        return "the nodes cannot send that fast, even unshaped";
    if (has_local_drops(&sample->throughput, emulator_dropped) ||
        was_saturated(&sample->throughput.load) ||
        get_lateness(&sample->throughput.load, 1) > STALL_S ||
        get_lateness(&sample->throughput.load, 0.9) > MIN_DELAY_TOLERANCE_S)
        return TOO_NOISY;
    double queue_s = (double)shape->queue_packets * 8 * (double)sample->throughput.size / requested;
    if (shape->queue_packets && queue_s < 0.002 + 2 * (double)shape->jitter_us / 1e6)
        return "the queue is too short to keep the link full";
    return nullptr;
}

static struct link_check check_rate(const struct link_sample *sample, bool emulator_dropped)
{
    const struct shape *shape = &sample->shape;
    const struct stream_measurement *throughput = &sample->throughput;
    autoseries struct series slices = get_steady_slices(throughput);
    struct link_check check = {"rate", "bit/s", (double)shape->rate_bps,
                               NAN,    NAN,     (double)slices.count};
    const char *obstacle = find_rate_obstacle(sample, slices.count);
    if (obstacle)
        return set_verdict(check, VERDICT_INCONCLUSIVE, obstacle);

    /* Corrupted packets use the link too. */
    double intact = 1 - shape->corrupt_percent / 100, tolerance = RATE_TOLERANCE * check.requested;
    double offered = (double)throughput->offered * 8 * (double)throughput->size /
                     throughput->duration_s * (1 - shape->loss_percent / 100);
    check.measured = series_get_median(&slices) / intact;
    check.uncertainty = series_median_uncertainty(&slices) / intact;

    double error = check.measured - check.requested;
    if (error > tolerance + 2 * check.uncertainty && offered > check.requested + tolerance)
        return set_verdict(check, VERDICT_MISMATCH, "faster than asked");
    if (offered < check.requested + 2 * tolerance)
        return set_verdict(check, VERDICT_INCONCLUSIVE, "the sender could not fill the link");
    if (fabs(error) <= tolerance && check.uncertainty <= tolerance)
        return set_verdict(check, VERDICT_OK, nullptr);
    const char *explanation = explain_low_rate(sample, emulator_dropped);
    if (error < -tolerance - 2 * check.uncertainty && !explanation)
        return set_verdict(check, VERDICT_MISMATCH, "slower than asked");
    return set_verdict(check, VERDICT_INCONCLUSIVE, explanation ? explanation : TOO_FEW);
}

struct network_evaluation evaluate_sample(const struct link_sample *sample, bool emulator_dropped)
{
    const struct shape *shape = &sample->shape;
    struct network_evaluation evaluation = {0};
    bool is_open = get_expected_loss(shape) < 1;
    if (is_open) {
        struct delays delays = get_delays(sample);
        add_check(&evaluation, check_delay(shape, &delays));
        if (shape->jitter_us)
            add_check(&evaluation, check_jitter(shape, &delays));
        series_clear(&delays.series);
    }
    if (is_open && shape->rate_bps)
        add_check(&evaluation, check_rate(sample, emulator_dropped));
    check_train(&evaluation, sample, emulator_dropped);
    return evaluation;
}

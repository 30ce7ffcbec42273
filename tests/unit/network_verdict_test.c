/* Verdicts on made-up measurement: ok needs evidence, and a mismatch needs a calm machine. */
#include "../../e2c/network/statistics.h"
#include "../../e2c/network/verdict.h"
#include "e2c/base/text.h"

#include <criterion/criterion.h>

/* `count` numbers spread evenly from `low` to `high`, in an array that `storage` owns. */
static const double *create_numbers(struct value **storage, int count, double low, double high)
{
    double *numbers = message_store_memory(storage, xcalloc((size_t)count, sizeof *numbers));
    for (int i = 0; i < count; i++)
        numbers[i] = low + (high - low) * (i * 7 % count) / (count - 1);
    return numbers;
}

static struct delay_measurement create_pings(double low_ms, double high_ms, double lateness_ms)
{
    struct delay_measurement result = {
        .bare_s_count = 40, .shaped_s_count = 40, .load.lateness_s_count = 2};
    result.bare_s = create_numbers(&result.storage, 40, 0.0001, 0.00011);
    result.shaped_s =
        create_numbers(&result.storage, 40, 0.0001 + low_ms / 1e3, 0.0001 + high_ms / 1e3);
    result.load.lateness_s =
        create_numbers(&result.storage, 2, lateness_ms / 1e3, lateness_ms / 1e3);
    return result;
}

static struct stream_measurement create_train(uint64_t sent, uint64_t lost)
{
    return (struct stream_measurement){.is_answered = true, .sent = sent, .received = sent - lost};
}

static struct stream_measurement create_flood(double offered_bps, double carried_bps,
                                              double busy_share)
{
    struct stream_measurement result = {.is_answered = true,
                                        .size = 1000,
                                        .duration_s = 1,
                                        .load.busy_share = busy_share,
                                        .offered = (uint64_t)(offered_bps / 8000),
                                        .slice_rates_count = 24};
    result.slice_rates =
        create_numbers(&result.storage, 24, carried_bps / 8000 * 0.995, carried_bps / 8000 * 1.005);
    return result;
}

static const struct stream_measurement UNMEASURED = {0};

/* Takes the sample's measurement. */
static enum network_verdict get_verdict(const char *name, struct link_sample sample)
{
    autosamples struct link_samples owner = {0};
    *APPEND(owner.items, owner.count) = sample;
    struct network_evaluation evaluation = evaluate_sample(&sample, false);
    for (size_t i = 0; i < evaluation.count; i++) {
        if (text_equal(evaluation.checks[i].name, name))
            return evaluation.checks[i].verdict;
    }
    return VERDICT_COUNT;
}

static enum network_verdict get_delay_verdict(uint64_t specified_us,
                                              struct delay_measurement measurement)
{
    return get_verdict("delay",
                       (struct link_sample){.shape.delay_us = specified_us, .pings = measurement});
}

static enum network_verdict get_loss_verdict(double percent, struct stream_measurement measurement)
{
    return get_verdict("loss",
                       (struct link_sample){.shape.loss_percent = percent, .train = measurement});
}

static enum network_verdict get_rate_verdict(struct stream_measurement bare,
                                             struct stream_measurement shaped)
{
    return get_verdict("rate", (struct link_sample){.shape.rate_bps = 100000000,
                                                    .pings = create_pings(0, 0.01, 0),
                                                    .has_bare_throughput = bare.is_answered,
                                                    .has_throughput = shaped.is_answered,
                                                    .bare_throughput = bare,
                                                    .throughput = shaped});
}

Test(verdict, delay)
{
    cr_expect_eq(get_delay_verdict(20000, create_pings(20, 20.1, 0.05)), VERDICT_OK);
    cr_expect_eq(get_delay_verdict(20000, create_pings(25, 25.1, 0.05)), VERDICT_MISMATCH);
    cr_expect_eq(get_delay_verdict(20000, create_pings(25, 25.1, 4)), VERDICT_INCONCLUSIVE);
    cr_expect_eq(get_delay_verdict(20000, create_pings(20, 45, 0.05)), VERDICT_INCONCLUSIVE);
    cr_expect_eq(get_delay_verdict(20000, create_pings(0, 2, 4)), VERDICT_MISMATCH,
                 "load shortens nothing");
    cr_expect_eq(get_delay_verdict(300, create_pings(0, 0.01, 0)), VERDICT_INCONCLUSIVE,
                 "it is not there");
    cr_expect_eq(get_delay_verdict(20000, (struct delay_measurement){0}), VERDICT_INCONCLUSIVE);
}

Test(verdict, jitter)
{
    struct shape shape = {.delay_us = 50000, .jitter_us = 10000};
    cr_expect_eq(get_verdict("jitter", (struct link_sample){.shape = shape,
                                                            .pings = create_pings(40, 60, 0)}),
                 VERDICT_OK);
    cr_expect_eq(get_verdict("jitter", (struct link_sample){.shape = shape,
                                                            .pings = create_pings(50, 51, 0)}),
                 VERDICT_MISMATCH);
}

Test(verdict, loss)
{
    cr_expect_eq(get_loss_verdict(1, create_train(3000, 27)), VERDICT_OK);
    cr_expect_eq(get_loss_verdict(1, create_train(3000, 0)), VERDICT_MISMATCH);
    cr_expect_eq(get_loss_verdict(1, create_train(3000, 300)), VERDICT_MISMATCH);
    cr_expect_eq(get_loss_verdict(1, create_train(200, 2)), VERDICT_INCONCLUSIVE);
    cr_expect_eq(get_loss_verdict(0.1, create_train(10000, 0)), VERDICT_MISMATCH);
    cr_expect_eq(get_loss_verdict(0.1, create_train(3000, 0)), VERDICT_INCONCLUSIVE);
    cr_expect_eq(get_loss_verdict(0, create_train(1000, 0)), VERDICT_OK);
    cr_expect_eq(get_loss_verdict(0, create_train(1000, 1)), VERDICT_INCONCLUSIVE);
    cr_expect_eq(get_loss_verdict(0, create_train(1000, 50)), VERDICT_MISMATCH);
    cr_expect_eq(get_loss_verdict(100, create_train(1000, 1000)), VERDICT_OK);
    cr_expect_eq(get_loss_verdict(100, create_train(1000, 999)), VERDICT_MISMATCH);
    cr_expect_eq(get_loss_verdict(100, UNMEASURED), VERDICT_INCONCLUSIVE);

    struct stream_measurement overflowed = create_train(3000, 300);
    overflowed.overflow = 270;
    cr_expect_eq(get_loss_verdict(1, overflowed), VERDICT_INCONCLUSIVE);
}

Test(verdict, rate)
{
    cr_expect_eq(get_rate_verdict(create_flood(150e6, 150e6, 0), create_flood(150e6, 99e6, 0)),
                 VERDICT_OK);
    cr_expect_eq(get_rate_verdict(create_flood(150e6, 150e6, 0), create_flood(150e6, 150e6, 1)),
                 VERDICT_MISMATCH);
    cr_expect_eq(get_rate_verdict(create_flood(150e6, 150e6, 0), create_flood(150e6, 50e6, 0)),
                 VERDICT_MISMATCH);
    cr_expect_eq(get_rate_verdict(create_flood(150e6, 150e6, 0), create_flood(150e6, 50e6, 1)),
                 VERDICT_INCONCLUSIVE);
    cr_expect_eq(get_rate_verdict(create_flood(150e6, 60e6, 0), create_flood(150e6, 60e6, 0)),
                 VERDICT_INCONCLUSIVE);
    cr_expect_eq(get_rate_verdict(create_flood(1e8, 1e8, 0), create_flood(1e8, 1e8, 0)),
                 VERDICT_INCONCLUSIVE, "a sender at its own limit proves nothing about the link");
    cr_expect_eq(get_rate_verdict(UNMEASURED, UNMEASURED), VERDICT_INCONCLUSIVE);
}

Test(verdict, intervals_are_close_to_the_exact_ones)
{
    /* Clopper and Pearson give 1.04 % to 3.44 % at 99 %. */
    struct interval interval = proportion_interval(20, 1000, Z_99);
    cr_expect_float_eq(interval.low, 0.0104, 0.001);
    cr_expect_float_eq(interval.high, 0.0344, 0.001);
    cr_expect_eq(proportion_interval(0, 1000, Z_99).low, 0);
    cr_expect_eq(proportion_interval(1000, 1000, Z_99).high, 1);
}

/* The rule that decides whether the emulator's lateness changes results. */
#include "../../netem/lateness.h"
#include "e2c/netem/timing.h"

#include <criterion/criterion.h>

/* Each packet of a burst is held for `delay_ms`, and leaves `late_ms` after that. */
struct traffic {
    double delay_ms, jitter_ms, late_ms;
    int burst_count, burst_size;
};

static void add_traffic(struct lateness *lateness, struct traffic traffic)
{
    struct shape shape = {.jitter_us = (uint64_t)(traffic.jitter_ms * 1e3)};
    for (int burst = 0; burst < traffic.burst_count; burst++) {
        uint64_t arrival = lateness->overdue_until + NS_PER_S;
        uint64_t due = arrival + (uint64_t)(traffic.delay_ms * 1e6);
        for (int i = 0; i < traffic.burst_size; i++)
            lateness_add_packet(lateness, &shape, arrival, due,
                                due + (uint64_t)(traffic.late_ms * 1e6));
    }
}

static bool is_excessive(struct traffic traffic, int punctual_count)
{
    struct lateness lateness = {0};
    add_traffic(&lateness, traffic);
    add_traffic(&lateness,
                (struct traffic){traffic.delay_ms, traffic.jitter_ms, 0, 1, punctual_count});
    return lateness_is_excessive(&lateness);
}

Test(lateness, one_stall_is_excessive_among_any_number_of_punctual_packets)
{
    cr_expect(is_excessive((struct traffic){5, 0, 151, 1, 1}, 100000));
    cr_expect_not(is_excessive((struct traffic){5, 0, 150, 1, 1}, 100000));
    cr_expect_not(is_excessive((struct traffic){1000, 0, 169, 1, 1}, 100000));
    cr_expect(is_excessive((struct traffic){1000, 0, 171, 1, 1}, 100000));
}

Test(lateness, the_mean_is_held_to_the_tolerance_of_the_link)
{
    cr_expect(is_excessive((struct traffic){5, 0, 2, 1000, 1}, 0));
    cr_expect_not(is_excessive((struct traffic){5, 0, 0.4, 1000, 1}, 0));
    cr_expect_not(is_excessive((struct traffic){5, 0, 2, 1000, 1}, 4000));
    cr_expect_not(is_excessive((struct traffic){200, 0, 2, 1000, 1}, 0));
    cr_expect_not(is_excessive((struct traffic){20, 6, 2, 1000, 1}, 0));
}

Test(lateness, a_short_preemption_counts_once_however_many_packets_wait)
{
    cr_expect_not(is_excessive((struct traffic){5, 0, 15, 1, 1000}, 0));
    cr_expect(is_excessive((struct traffic){5, 0, 15, 3, 1000}, 0));
}

Test(lateness, a_short_stall_is_excessive_if_it_adds_a_tenth_to_the_mean_delay)
{
    cr_expect(is_excessive((struct traffic){5, 0, 25, 1, 1}, 14));
    cr_expect(is_excessive((struct traffic){5, 0, 140, 1, 1}, 100));
    cr_expect_not(is_excessive((struct traffic){5, 0, 140, 1, 1}, 150));
    cr_expect_not(is_excessive((struct traffic){50, 0, 60, 1, 1}, 14));
}

/* The emulator's kernel objects: a veth pair, and the egress hook whose filters redirect to it. The
 * device's root qdisc is not changed. */
#pragma once

#include "relay.h"

/* Sets `*has_hook` if the device already has a clsact qdisc. Fails if it has an ingress qdisc
 * instead. */
[[nodiscard]] int taps_find_hook(const struct tc *tc, bool *has_hook, struct error *err);

/* Creates the two devices and stores their indexes in `taps`. They get no packets until filters are
 * added. */
[[nodiscard]] int taps_create(const struct tc *tc, int taps[TAP_COUNT], struct error *err);

bool taps_are_up(const struct tc *tc);

/* Also removes the hook, unless `keep_hook` is set or other filters use it. */
[[nodiscard]] int taps_remove(const struct tc *tc, bool keep_hook, struct error *err);

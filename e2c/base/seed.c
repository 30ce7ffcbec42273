#include "e2c/base/seed.h"

#include "e2c/base/digest.h"
#include "e2c/base/text.h"

#include <inttypes.h>
#include <string.h>

enum { SEED_DIGITS = 32 };

static char *seed;
static struct value *stream_counts; /* maps each stream to the number of values generated */

static char *derive_seed(const char *stream, int64_t number)
{
    autofree char *text = xasprintf("%s/%s/%" PRId64, seed, stream, number);
    autofree char *sum = compute_sha256(text, strlen(text));
    return xstrndup(sum, SEED_DIGITS);
}

const char *seed_begin_run(void)
{
    const char *configured = getenv("E2C_SEED");
    char *first = !seed && configured && *configured ? xstrdup(configured) : nullptr;
    char *next = seed ? derive_seed("", -1) : first ?: text_random_hex(SEED_DIGITS);
    free(seed);
    seed = next;
    value_unref(stream_counts);
    stream_counts = value_map();
    return seed;
}

char *seed_generate_hex(const char *stream)
{
    if (!seed)
        return text_random_hex(SEED_DIGITS);
    int64_t number = map_get_int(stream_counts, stream ?: "", 0);
    map_set(stream_counts, stream ?: "", value_int(number + 1));
    return derive_seed(stream ?: "", number);
}

double seed_next_uniform(uint64_t *state)
{
    uint64_t mixed = *state += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return (double)((mixed ^ (mixed >> 31)) >> 11) * 0x1p-53;
}

/* Any text as each kind of quantity: a refusal says why, and what is accepted survives being
 * written out and read again. */
#include "e2c/base/units.h"

#include <inttypes.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(int (*parse)(const char *, uint64_t *, struct error *), const char *text,
                  const char *unit)
{
    autoerror struct error err = {0};
    uint64_t amount = 0;
    uint64_t again = 0;
    if (parse(text, &amount, &err) < 0) {
        if (!err.message)
            abort();
        return;
    }
    autofree char *plain = xasprintf("%" PRIu64 "%s", amount, unit);
    if (parse(plain, &again, &err) < 0 || again != amount)
        abort();
    free(format_delay((double)amount));
    free(format_rate((double)amount));
    free(format_seconds((double)amount));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    autofree char *text = xstrndup((const char *)data, size);
    check(parse_delay, text, "us");
    check(parse_rate, text, "bit");
    check(parse_size, text, "b");
    check(parse_walltime, text, "s");
    autoerror struct error err = {0};
    double percent = 0;
    if (parse_percent(text, &percent, &err) == 0 && !(percent >= 0 && percent <= 100))
        abort();
    return 0;
}

#include "e2c/record/provenance/neutral.h"

#include "e2c/base/memory.h"

#include <time.h>

struct neutral_settings neutral_settings_enter(void)
{
    struct neutral_settings settings = {newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0),
                                        .zone = xstrdup(getenv("TZ"))};
    if (settings.locale)
        settings.outer = uselocale(settings.locale);
    setenv("TZ", "UTC0", 1);
    tzset();
    return settings;
}

void neutral_settings_leave(struct neutral_settings *settings)
{
    if (settings->locale) {
        uselocale(settings->outer);
        freelocale(settings->locale);
    }
    if (settings->zone)
        setenv("TZ", settings->zone, 1);
    else
        unsetenv("TZ");
    tzset();
    free(settings->zone);
}

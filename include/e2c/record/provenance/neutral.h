/* libarchive converts names according to the locale, and zip timestamps according to the time
 * zone. */
#pragma once

#include <locale.h>

/* Selects UTF-8 and UTC, regardless of the user's settings, until neutral_settings_leave(). */
struct neutral_settings {
    locale_t locale, outer;
    char *zone;
};

struct neutral_settings neutral_settings_enter(void);
void neutral_settings_leave(struct neutral_settings *settings);
#define autoneutral [[gnu::cleanup(neutral_settings_leave)]]

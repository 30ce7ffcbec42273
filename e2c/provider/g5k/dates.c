/* OAR reads and writes dates in Paris time. The DST rule is implemented here because, without a
 * time zone database, the C library would silently use UTC. */
#include "g5k.h"

#include <inttypes.h>
#include <time.h>

enum { HOUR = 3600, DAY = 24 * HOUR, MARCH = 2, OCTOBER = 9 };

/* Clocks change at 01:00 UTC on the last Sunday of March and of October. */
static int64_t get_dst_transition(int year, int month)
{
    struct tm last = {.tm_year = year, .tm_mon = month, .tm_mday = 31, .tm_hour = 1};
    int64_t time = timegm(&last);
    return time - (int64_t)last.tm_wday * DAY;
}

static int64_t get_utc_offset(int64_t time)
{
    struct tm parts = {0};
    gmtime_r(&(time_t){time}, &parts);
    bool is_summer = time >= get_dst_transition(parts.tm_year, MARCH) &&
                     time < get_dst_transition(parts.tm_year, OCTOBER);
    return is_summer ? 2 * HOUR : HOUR;
}

char *g5k_date_format(int64_t time)
{
    struct tm parts = {0};
    gmtime_r(&(time_t){time + get_utc_offset(time)}, &parts);
    char text[64] = "";
    strftime(text, sizeof text, "%Y-%m-%d %H:%M:%S", &parts);
    return xasprintf("%s", text);
}

size_t g5k_date_parse(const char *text, int64_t *time)
{
    struct tm parts = {0};
    const char *end = strptime(text, "%Y-%m-%d %H:%M:%S", &parts);
    int day = parts.tm_mday;
    int64_t as_utc = timegm(&parts);
    if (!end || parts.tm_mday != day)
        return 0;
    *time = as_utc - get_utc_offset(as_utc - HOUR);
    return (size_t)(end - text);
}

char *g5k_duration_format(int64_t seconds)
{
    return xasprintf("%02" PRId64 ":%02" PRId64 ":%02" PRId64, seconds / HOUR, seconds / 60 % 60,
                     seconds % 60);
}

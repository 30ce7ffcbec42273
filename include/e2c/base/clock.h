/* Clocks, in seconds. */
#pragma once

#include <math.h>

#define NO_DEADLINE ((double)INFINITY)

double clock_now(void);  /* monotonic: for deadlines and durations */
double clock_wall(void); /* since the Unix epoch */

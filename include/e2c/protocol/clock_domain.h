/* Detects whether two processes read the same clocks. */
#pragma once

/* Names the boot and the time namespace of this process. Interned; nullptr if it is unknown. */
const char *clock_get_domain(void);

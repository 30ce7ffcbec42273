/* The static Nettle and liblzma are compiled with glibc's _FORTIFY_SOURCE, whose entry points musl
 * lacks. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

[[gnu::format(printf, 3, 4)]] int checked_fprintf(FILE *stream, int flag, const char *format,
                                                  ...) __asm__("__fprintf_chk");
void *checked_memcpy(void *to, const void *from, size_t length,
                     size_t capacity) __asm__("__memcpy_chk");

int checked_fprintf(FILE *stream, int, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int count = vfprintf(stream, format, arguments);
    va_end(arguments);
    return count;
}

void *checked_memcpy(void *to, const void *from, size_t length, size_t capacity)
{
    if (length > capacity)
        abort();
    return memcpy(to, from, length);
}

#include "e2c/base/memory.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void *check_allocation(void *memory)
{
    if (!memory) {
        fputs("e2c: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *xmalloc(size_t size)
{
    return check_allocation(malloc(size ? size : 1));
}

void *xcalloc(size_t count, size_t size)
{
    return check_allocation(calloc(count ? count : 1, size ? size : 1));
}

void *xrealloc(void *old, size_t size)
{
    return check_allocation(realloc(old, size ? size : 1));
}

char *xstrdup(const char *text)
{
    return text ? check_allocation(strdup(text)) : nullptr;
}

char *xstrndup(const char *text, size_t length)
{
    return check_allocation(strndup(text, length));
}

char *xvasprintf(const char *format, va_list args)
{
    char *text = nullptr;
    return check_allocation(vasprintf(&text, format, args) < 0 ? nullptr : text);
}

char *xasprintf(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = xvasprintf(format, args);
    va_end(args);
    return text;
}

/* The capacity is not stored: it is at least the power of two at or above the count. */
void *array_reserve(void *array, size_t count, size_t element_size)
{
    if ((count & (count - 1)) == 0)
        array = check_allocation(reallocarray(array, count ? 2 * count : 1, element_size));
    memset((char *)array + count * element_size, 0, element_size);
    return array;
}

int steal_fd(int *fd)
{
    int result = *fd;
    *fd = -1;
    return result;
}

void free_indirect(void *pointer_to_pointer)
{
    free(*(void **)pointer_to_pointer);
}

void close_fd(int *fd)
{
    if (*fd < 0)
        return;
    int saved = errno;
    close(steal_fd(fd));
    errno = saved;
}

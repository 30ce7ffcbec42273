#include "archive_limits.h"

#include "e2c/base/units.h"

#include <string.h>

int read_archive_limits(const struct value *flags, struct archive_limits *limits, struct error *err)
{
    const char *size = map_get_text(flags, "max-size");
    const char *files = map_get_text(flags, "max-files");
    if (size && parse_size(size, &limits->bytes, err) < 0)
        return error_wrap(err, "--max-size");
    if (size && limits->bytes == 0)
        return error_set(err, "--max-size must be above 0");
    limits->entries =
        files && !files[strspn(files, "0123456789")] ? strtoull(files, nullptr, 10) : 0;
    if (files && limits->entries == 0)
        return error_set(err, "--max-files takes a number above 0, not '%s'", files);
    return 0;
}

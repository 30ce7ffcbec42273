#include "e2c/protocol/clock_domain.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <sys/stat.h>

constexpr size_t MAX_BOOT_ID_SIZE = 64;

const char *clock_get_domain(void)
{
    static const char *domain;
    autobuffer struct buffer text = {0};
    autoerror struct error ignored = {0};
    if (domain ||
        file_read("/proc/sys/kernel/random/boot_id", MAX_BOOT_ID_SIZE, &text, &ignored) < 0)
        return domain;
    /* Without time namespaces the file is missing, and the inode stays 0. */
    struct stat status = {0};
    (void)stat("/proc/self/ns/time", &status);
    buffer_printf(&text, "%ju", (uintmax_t)status.st_ino);
    return domain = text_intern(buffer_get_text(&text));
}

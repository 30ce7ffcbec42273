/* Recognizes e2c's archives among a scenario's files by their first entry. */
#include "e2c/record/provenance/neutral.h"

#include "e2c/base/files.h"
#include "e2c/record/archive_format.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <fnmatch.h>

enum { CHUNK_BYTES = 16 << 10 };

bool is_e2c_archive(const char *path)
{
    if (fnmatch("*.@(tar.zst|tzst|tar.gz|tgz|zip)", path, FNM_EXTMATCH) != 0)
        return false;
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    [[maybe_unused]] autoneutral struct neutral_settings settings = neutral_settings_enter();
    struct archive *archive = archive_read_new();
    struct archive_entry *first = nullptr;
    archive_read_support_format_tar(archive);
    archive_read_support_format_zip_streamable(archive);
    /* ARCHIVE_WARN from a filter means that it would run an external program. */
    bool is_own = fd >= 0 && archive_read_support_filter_zstd(archive) == ARCHIVE_OK &&
                  archive_read_support_filter_gzip(archive) == ARCHIVE_OK &&
                  archive_read_open_fd(archive, fd, CHUNK_BYTES) == ARCHIVE_OK &&
                  archive_read_next_header(archive, &first) == ARCHIVE_OK &&
                  fnmatch("e2c-+([0-9])-+([0-9])?(/)", archive_entry_pathname(first) ?: "",
                          FNM_EXTMATCH) == 0;
    archive_read_free(archive);
    return is_own;
}

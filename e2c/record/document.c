#include "e2c/record/document.h"

#include "e2c/base/blocking.h"
#include "e2c/base/clock.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

struct value *document_read(const char *path, int newest_format, struct error *err)
{
    autovalue struct value *content = json_file_read(path, err);
    if (!content)
        return nullptr;
    int64_t format = map_get_int(content, "format", 0);
    if (format < 1) {
        error_set(err, "%s has no format number", path);
        return nullptr;
    }
    if (format > newest_format) {
        error_set(err, "%s has format %" PRId64 ", and this e2c reads up to format %d", path,
                  format, newest_format);
        error_hint(err, "use the newer e2c that wrote it");
        return nullptr;
    }
    return STEAL(content);
}

/* A rename is durable only after its directory is synced. Some file systems cannot sync a
 * directory. */
static void sync_parent(const char *path)
{
    autofree char *parent = path_get_parent(path);
    (void)blocking_sync(parent);
}

int document_write(const char *path, const struct value *content, bool durable, struct error *err)
{
    autobuffer struct buffer text = {0};
    value_print_json(&text, content, (struct json_style){.indent = 2});
    buffer_add_char(&text, '\n');
    if (durable) {
        if (blocking_replace_file(path, text.data, text.length, err) < 0)
            return -1;
        sync_parent(path);
        return 0;
    }
    autofree char *temporary = xasprintf("%s.tmp", path);
    int result = file_write(temporary, text.data, text.length, err);
    if (result == 0 && rename(temporary, path) < 0)
        result = error_errno(err, "cannot write %s", path);
    if (result < 0)
        unlink(temporary);
    return result;
}

struct value *document_get_timestamp(void)
{
    return value_float(round(clock_wall() * 1e3) / 1e3);
}

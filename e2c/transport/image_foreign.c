/* Agents for nodes of another architecture, which are files that come with the program. */
#include "e2c/transport/image.h"

#include "e2c/base/files.h"
#include "e2c/base/installed_files.h"
#include "e2c/base/text.h"

#include <sys/utsname.h>

enum { MAX_AGENT_SIZE = 64 << 20 };

const char *agent_image_get_platform(void)
{
    struct utsname system = {0};
    uname(&system);
    autofree char *platform = xasprintf("%s %s", system.sysname, system.machine);
    return text_intern(platform);
}

/* `platform` comes from a node, so none of its text may be used in a path. */
static const char *get_cross_build_machine(const char *platform)
{
    return text_equal(platform, "Linux aarch64") ? "aarch64" : nullptr;
}

[[nodiscard]] static struct value *load_agent_file(const char *machine, struct error *err)
{
    autofree char *name = xasprintf("e2c-agent-%s-%s", machine, agent_image_get_hash());
    autofree char *path = find_installed_file(name, err);
    autobuffer struct buffer bytes = {0};
    if (path && file_read(path, MAX_AGENT_SIZE, &bytes, err) == 0)
        return value_from_buffer(&bytes);
    error_hint(err,
               "run `make agent-%s` in e2c's source, and keep the file that it makes beside e2c",
               machine);
    return nullptr;
}

const void *agent_image_get_for_platform(const char *platform, size_t *length, struct error *err)
{
    static struct value *loaded;
    if (text_equal(platform, agent_image_get_platform()))
        return agent_image_get(length);
    const char *machine = get_cross_build_machine(platform);
    if (!machine) {
        error_set(err, "the machine runs %s, and this e2c's agent is built for %s", platform,
                  agent_image_get_platform());
        error_hint(err, "use an e2c that was built on a machine of that kind");
        return nullptr;
    }
    if (!loaded && !(loaded = load_agent_file(machine, err))) {
        error_wrap(err, "the machine runs %s, and needs an agent built for it", platform);
        err->code = 0;
        return nullptr;
    }
    *length = loaded->string.length;
    return loaded->string.text;
}

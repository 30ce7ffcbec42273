#include "e2c/transport/image.h"

#include "e2c/base/files.h"

#include <fcntl.h>
#include <sys/mman.h>

alignas(16) static const unsigned char image_bytes[] = {
#embed "e2c-agent" /* NOLINT(bugprone-string-literal-with-embedded-nul) */
};

const void *agent_image_get(size_t *length)
{
    *length = sizeof image_bytes;
    return image_bytes;
}

const void *agent_image_get_compressed(size_t *length)
{
    static const unsigned char bytes[] = {
#embed "e2c-agent.xz" /* NOLINT(bugprone-string-literal-with-embedded-nul) */
    };
    *length = sizeof bytes;
    return bytes;
}

const void *agent_image_get_loader(size_t *length)
{
    static const unsigned char bytes[] = {
#embed "e2c-loader" /* NOLINT(bugprone-string-literal-with-embedded-nul) */
    };
    *length = sizeof bytes;
    return bytes;
}

/* The Makefile defines AGENT_HASH. */
const char *agent_image_get_hash(void)
{
    return AGENT_HASH;
}

int agent_image_get_fd(struct error *err)
{
    static int sealed_fd = -1;
    if (sealed_fd >= 0)
        return sealed_fd;
    size_t length = 0;
    const void *image = agent_image_get(&length);
    autoclose int fd = memfd_create("e2c-agent", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || write_all(fd, image, length) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) < 0)
        return error_errno(err, "cannot load the agent");
    sealed_fd = steal_fd(&fd);
    return sealed_fd;
}

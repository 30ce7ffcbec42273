#include "delivery.h"

#include "e2c/base/text.h"
#include "e2c/loop/loop.h"
#include "e2c/transport/image.h"

#include <string.h>

#define MARK "e2c-delivery "
constexpr double DELIVERY_SECONDS = 120.0;

enum { MAX_LINE_LENGTH = 200 };

/* In braces, so that sh reads the whole script before it prints anything. The two sides then
 * alternate, since sh and head may read ahead. The agent removes its directory, which includes its
 * binary. */
static const char script[] =
    "say() { printf '\\n" MARK "%s\\n' \"$*\"; }\n"
    "trap 'rm -rf \"$d\"' EXIT\n"
    "trap exit HUP INT PIPE TERM\n"
    "for base in \"${TMPDIR:-/tmp}\" /tmp /var/tmp /dev/shm \"$HOME\"; do\n"
    "  mkdir -m 700 \"$base/$name\" 2>/dev/null || continue\n"
    "  d=$base/$name\n"
    "  echo '#!/bin/sh' >\"$d/agent\" && chmod 700 \"$d/agent\" && \"$d/agent\" && break\n"
    "  rm -rf \"$d\"; d=\n"
    "done 2>/dev/null\n"
    "[ -n \"$d\" ] || { echo 'there is no directory where the agent can run' >&2; exit 1; }\n"
    "say \"$(uname -sm)\"\n"
    "read -r size && say send && head -c \"$size\" >\"$d/agent\" &&\n"
    "  [ \"$(wc -c <\"$d/agent\")\" -eq \"$size\" ] || exit\n"
    "say ready\n"
    "exec \"$d/agent\" once \"$d\"\n";

[[nodiscard]] static int send_all(struct transport *transport, const char *bytes, size_t length,
                                  double deadline, struct error *err)
{
    while (length > 0) {
        ssize_t count = transport->ops->write(transport, bytes, length, err);
        if (count < 0 || (count == 0 && loop_wait_fd(transport->fd, POLLOUT, deadline, err) < 0))
            return -1;
        bytes += count;
        length -= (size_t)count;
    }
    return 0;
}

/* Returns the next marked line, without its mark and made printable. Shell startup files may print
 * anything. */
[[nodiscard]] static char *read_report(struct transport *transport, double deadline,
                                       struct error *err)
{
    autobuffer struct buffer line = {0};
    for (;;) {
        char byte = 0;
        ssize_t count = transport->ops->read(transport, &byte, 1, err);
        if (count < 0 || (count == 0 && loop_wait_fd(transport->fd, POLLIN, deadline, err) < 0))
            return nullptr;
        if (byte == '\n' && text_starts_with(buffer_get_text(&line), MARK))
            return xstrdup(buffer_get_text(&line) + strlen(MARK));
        if (byte == '\n')
            buffer_resize(&line, 0);
        else if (count > 0 && line.length < MAX_LINE_LENGTH)
            text_add_printable(&line, &byte, 1);
    }
}

/* Sends `bytes`, and returns the shell's reply. */
[[nodiscard]] static char *send_and_read_report(struct transport *transport, const char *bytes,
                                                size_t length, double deadline, struct error *err)
{
    return send_all(transport, bytes, length, deadline, err) < 0
               ? nullptr
               : read_report(transport, deadline, err);
}

int delivery_start_agent(struct transport *transport, struct error *err)
{
    double deadline = clock_now() + DELIVERY_SECONDS;
    autofree char *id = text_random_hex(16);
    autofree char *full_script = xasprintf("{\nname=.e2c-%s\nd=\n%s}\n", id, script);
    autofree char *platform =
        send_and_read_report(transport, full_script, strlen(full_script), deadline, err);
    size_t size = 0;
    const char *image = platform ? agent_image_get_for_platform(platform, &size, err) : nullptr;
    if (!image)
        return -1;
    autofree char *size_line = xasprintf("%zu\n", size);
    autofree char *size_reply =
        send_and_read_report(transport, size_line, strlen(size_line), deadline, err);
    autofree char *upload_reply =
        size_reply ? send_and_read_report(transport, image, size, deadline, err) : nullptr;
    return upload_reply ? 0 : -1;
}

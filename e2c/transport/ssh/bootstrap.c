#include "bootstrap.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/transport/image.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

/* All hosts may be receiving at once, over one slow uplink. */
constexpr int UPLOAD_TIMEOUT_S = 120;

/* Every login shell parses this command the same way. The script follows on standard input, in
 * braces so that sh reads all of it before it prints anything. */
#define COMMAND "exec /bin/sh -s"

/* The script's own lines are marked, since shell startup files may print anything. */
static const char probe_script[] =
    "say() { printf '\\n" BOOTSTRAP_MARK "%s\\n' \"$*\"; }\n"
    /* Since Linux 6.1 the shell can read the architecture without starting a process. */
    "{ read -r found </proc/sys/kernel/arch; } 2>/dev/null && found=\"Linux $found\" ||\n"
    "  found=$(uname -sm)\n"
    "[ \"$found\" = \"$platform\" ] || { say platform \"$found\"; exit; }\n"
    "agent_dir=\n"
    "for base in /tmp /var/tmp /dev/shm; do\n"
    "  [ -e \"$base/$name\" ] && agent_dir=$base/$name && break\n"
    "  [ -z \"$agent_dir\" ] && [ -n \"$start\" ] && [ -w \"$base\" ] && agent_dir=$base/$name\n"
    "done\n"
    "[ -n \"$agent_dir\" ] || { say no-directory; exit; }\n"
    /* A running daemon is accessed as the user who started it. */
    "if [ -O \"$agent_dir\" ]; then sudo=; elif [ -e \"$agent_dir\" ]; then sudo=yes; fi\n"
    "if [ -z \"$sudo\" ] || [ \"$(id -u)\" = 0 ]; then sudo=\n"
    "elif sudo -n -E true </dev/null 2>/dev/null; then sudo='sudo -n -E -H'\n"
    "elif sudo -n true </dev/null; then sudo='sudo -n -H'\n"
    "elif [ -e \"$agent_dir\" ]; then say no-sudo; exit\n"
    "else sudo=\n"
    "fi\n";

/* Receives the loader, which installs the agent; or without `has_loader`, the agent itself. A
 * cached agent is never replaced by an equal one: over NFS, that would crash the nodes that run it.
 * Input is always read to its end, so that the next directory can be tried. */
static const char upload_script[] =
    "is_cached() {\n"
    "  listing=$(unset BLOCK_SIZE LS_BLOCK_SIZE; ls -ldn . \"$agent\" 2>/dev/null)\n"
    "  case $listing in *\"\n-rwx------\"*\" $size \"*) [ -O \"$agent\" ] ;; *) false ;; esac\n"
    "}\n"
    "upload() (\n"
    "  umask 077\n"
    "  trap 'rm -f \"$part\" \"$part.out\"' EXIT\n"
    "  trap exit HUP PIPE TERM\n"
    "  printf '#!/bin/sh\\n' >\"$part\" && chmod 700 \"$part\" && \"./$part\" || exit\n"
    "  say send \"$PWD\"\n"
    "  head -c \"$upload_size\" | { cat >\"$part\" || { cat >/dev/null; false; }; } || exit\n"
    "  [ \"$(wc -c <\"$part\")\" -eq \"$upload_size\" ] || exit\n"
    "  if [ -n \"$has_loader\" ]; then\n"
    "    set -- $SSH_CONNECTION\n"
    "    \"./$part\" \"$part.out\" \"$3\" && mv -f \"$part.out\" \"$part\" || exit\n"
    "  fi\n"
    "  ln \"$part\" \"$agent\" 2>/dev/null || is_cached || mv -f \"$part\" \"$agent\"\n"
    ")\n";

/* The cache is entered before it is checked, so nobody can swap it afterwards. */
static const char launch_script[] =
    "me=${LOGNAME:-$(id -u)}\n"
    "for cache in \"${XDG_CACHE_HOME:-$HOME/.cache}/e2c\" \"/var/tmp/e2c-$me\" \"/tmp/e2c-$me\" "
    "\\\n"
    "    \"/dev/shm/e2c-$me\"; do\n"
    "  [ -d \"$cache\" ] || (umask 077; mkdir -p \"$cache\")\n"
    "  [ ! -L \"$cache\" ] && cd \"$cache\" && [ -O . ] || continue\n"
    "  is_cached && cached=yes || cached=\n"
    "  case $listing in d???\?-?\?-*) ;; *) continue ;; esac\n"
    "  [ -n \"$cached\" ] || upload || continue\n"
    "  $sudo test -x \"./$agent\" </dev/null || continue\n"
    "  set -- \"./$agent\" attach \"$agent_dir\" $start\n"
    "  if [ -n \"$sudo\" ]; then\n"
    "    [ -z \"$start\" ] || [ -n \"$become\" ] || set -- \"$@\" --task-user \"$(id -un)\"\n"
    "    set -- $sudo env \"PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin\" \\\n"
    "      ${LD_LIBRARY_PATH:+\"LD_LIBRARY_PATH=$LD_LIBRARY_PATH\"} \"$@\"\n"
    "  fi\n"
    "  unset OLDPWD\n"
    "  say ready\n"
    "  exec \"$@\"\n"
    "done\n"
    "say no-cache\n"
    "exit\n";

struct payload {
    const char *platform;
    size_t agent_size;
    bool is_loader; /* whether `bytes` is the loader or the agent */
    const char *bytes;
    size_t size;
};

static void add_variable(struct buffer *script, const char *name, const char *text)
{
    buffer_printf(script, "%s=", name);
    shell_add_quoted(script, text);
    buffer_add_char(script, '\n');
}

static void write_script(struct buffer *script, const char *name,
                         const struct agent_start_options *start, const struct payload *payload)
{
    autofree char *random = text_random_hex(16);
    /* Hidden, so that an experiment that empties /tmp does not remove it. */
    autofree char *directory_name = xasprintf(".e2c-%s", name);
    uint64_t walltime_s = start ? start->walltime_s : 0;
    autofree char *options = walltime_s ? xasprintf("--start --walltime %" PRIu64, walltime_s)
                                        : xstrdup(start ? "--start" : "");

    buffer_printf(script, "{\nagent=agent-%s-%s\nsize=%zu\nupload_size=%zu\npart=.upload-%s\n",
                  strchr(payload->platform, ' ') + 1, agent_image_get_hash(), payload->agent_size,
                  payload->size, random);
    add_variable(script, "has_loader", payload->is_loader ? "yes" : "");
    add_variable(script, "platform", payload->platform);
    add_variable(script, "name", directory_name);
    add_variable(script, "start", options);
    add_variable(script, "sudo", start && start->uses_sudo ? "yes" : "");
    add_variable(script, "become", start && start->runs_tasks_as_root ? "yes" : "");
    buffer_printf(script, "%s%s%s}\n", probe_script, upload_script, launch_script);
}

static char *get_last_stderr_line(const struct channel_stream *stream)
{
    autofree char *stderr_text = text_trim(buffer_get_text(&stream->errors));
    const char *line = strrchr(stderr_text, '\n');
    line = line ? line + 1 : stderr_text;
    struct buffer printable = {0};
    text_add_printable(&printable, line, strlen(line));
    return buffer_steal(&printable);
}

int bootstrap_set_stream_error(const struct channel_stream *stream, const char *message,
                               struct error *err)
{
    autofree char *error_message = get_last_stderr_line(stream);
    return error_message[0] ? error_set(err, "%s: %s", message, error_message)
                            : error_set(err, "%s", message);
}

int bootstrap_set_absent_error(struct error *err)
{
    error_set(err, "its agent is gone");
    err->code = ESRCH;
    return error_hint(
        err,
        "the walltime is over, the machine has restarted or the agent was killed: deploy again");
}

[[nodiscard]] static int wait_for_progress(struct channel_stream *stream, struct error *err)
{
    if (stream->is_closed) {
        (void)bootstrap_set_stream_error(stream, "the login ended before the agent started", err);
        return error_hint(err, "the account needs a shell that can run /bin/sh");
    }
    int progress = login_process_io(stream->login, err);
    return progress == 0 ? login_wait(stream->login, err) : progress;
}

[[nodiscard]] static int send_all(struct channel_stream *stream, const char *bytes, size_t length,
                                  struct error *err)
{
    while (length > 0) {
        ssize_t written = stream->is_closed ? 0 : stream_write(stream, bytes, length, err);
        if (written < 0 || (written == 0 && wait_for_progress(stream, err) < 0))
            return -1;
        bytes += written;
        length -= (size_t)written;
    }
    return 0;
}

/* Returns the next marked line, without its mark and made printable. */
[[nodiscard]] static char *read_report(struct channel_stream *stream, struct error *err)
{
    for (;;) {
        const char *line = buffer_get_text(&stream->input);
        const char *end = memchr(line, '\n', stream->input.length);
        if (!end) {
            if (wait_for_progress(stream, err) < 0)
                return nullptr;
            continue;
        }
        autobuffer struct buffer report = {0};
        if (text_starts_with(line, BOOTSTRAP_MARK))
            text_add_printable(&report, line + strlen(BOOTSTRAP_MARK),
                               (size_t)(end - line) - strlen(BOOTSTRAP_MARK));
        stream_consume(stream, (size_t)(end - line) + 1);
        if (report.length)
            return buffer_steal(&report);
    }
}

[[nodiscard]] static int set_report_error(const struct channel_stream *stream, const char *report,
                                          bool is_starting, struct error *err)
{
    if (text_equal(report, "no-directory") && !is_starting)
        return bootstrap_set_absent_error(err);
    if (text_equal(report, "no-directory"))
        return error_set(err, "none of /tmp, /var/tmp and /dev/shm can be written");
    if (text_equal(report, "no-sudo"))
        return bootstrap_set_stream_error(stream, "its agent runs as root, and sudo now refuses",
                                          err);
    (void)bootstrap_set_stream_error(stream, "there is no usable directory for the agent", err);
    return error_hint(err, "it needs a private directory that allows programs to run, and 4 MB, in "
                           "~/.cache, /var/tmp, /tmp or /dev/shm");
}

[[nodiscard]] static int send_loader_command(struct channel_stream *stream, const char *name,
                                             struct distribution_client *client, struct error *err)
{
    struct loader_command command;
    const struct buffer *package = distribution_assign_source(client, &command, err);
    if (!package || send_all(stream, (const char *)&command, sizeof command, err) < 0)
        return -1;
    event_debug("%s: the agent comes from %s", name,
                command.peer_port ? command.peer_address : "the controller");
    return command.peer_port ? 0 : send_all(stream, package->data, package->length, err);
}

/* Answers the reports of the upload, and returns the first other one. */
[[nodiscard]] static char *run_upload(struct channel_stream *stream, const char *name,
                                      const struct payload *payload,
                                      struct distribution_client *client, struct error *err)
{
    for (int status = 0; status == 0;) {
        autofree char *report = read_report(stream, err);
        if (!report)
            break;
        if (text_starts_with(report, "send ")) {
            event_debug("%s: sending the agent to %s", name, report + strlen("send "));
            stream->login->timeout_s = fmax(stream->login->timeout_s, UPLOAD_TIMEOUT_S);
            status = send_all(stream, payload->bytes, payload->size, err);
        } else if (text_equal(report, "fetch")) {
            status = send_loader_command(stream, name, client, err);
        } else if (text_starts_with(report, "serving ")) {
            status = distribution_serve(client, report + strlen("serving "), err) < 0
                         ? -1
                         : send_all(stream, "\n", 1, err);
        } else {
            distribution_withdraw(client);
            return STEAL(report);
        }
    }
    return nullptr;
}

/* Sets `*other_platform` if it fails because the node's platform differs from that of `payload`. */
[[nodiscard]] static struct channel_stream *
run_script(struct login *login, const char *name, const struct agent_start_options *start,
           const struct payload *payload, struct distribution_client *client, char **other_platform,
           bool *launched, struct error *err)
{
    scoped(channel_stream) struct channel_stream *stream = stream_create(login);
    autobuffer struct buffer script = {0};
    write_script(&script, name, start, payload);
    if (stream_run(stream, COMMAND, err) < 0)
        return nullptr;
    *launched = true;
    if (send_all(stream, script.data, script.length, err) < 0)
        return nullptr;
    autofree char *report = run_upload(stream, name, payload, client, err);
    if (!report) {
        *launched = !stream->is_closed;
        return nullptr;
    }
    if (text_equal(report, "ready")) {
        buffer_clear(&stream->errors);
        return STEAL(stream);
    }
    *launched = false;
    if (text_starts_with(report, "platform ")) {
        *other_platform = xstrdup(report + strlen("platform "));
        error_set(err, "the machine runs %s", *other_platform);
    } else {
        (void)set_report_error(stream, report, start, err);
    }
    return nullptr;
}

/* Assuming the controller's platform saves a round trip on nearly all nodes. */
struct channel_stream *bootstrap_agent(struct login *login, const char *name,
                                       const struct agent_start_options *start,
                                       struct distribution_client *client, bool *launched,
                                       struct error *err)
{
    struct payload payload = {.platform = agent_image_get_platform(), .is_loader = true};
    agent_image_get(&payload.agent_size);
    payload.bytes = agent_image_get_loader(&payload.size);
    autofree char *platform = nullptr;
    struct channel_stream *stream =
        run_script(login, name, start, &payload, client, &platform, launched, err);
    if (!platform)
        return stream;
    payload = (struct payload){.platform = platform};
    payload.bytes = agent_image_get_for_platform(platform, &payload.size, err);
    if (!payload.bytes)
        return nullptr;
    payload.agent_size = payload.size;
    error_clear(err);
    autofree char *second_platform = nullptr;
    return run_script(login, name, start, &payload, client, &second_platform, launched, err);
}

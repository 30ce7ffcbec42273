#include "session.h"

#include "e2c/base/clock.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "operation.h"

#include <fcntl.h>
#include <unistd.h>

/* Beyond this, tasks block until the controller returns, so that they do not fill the node's
 * disk. */
constexpr off_t MAX_SPOOL = (off_t)1 << 30;

/* A connected controller pings more often than this. */
constexpr int ABSENT_AFTER_SECONDS = 15;

struct session_list sessions;

struct agent_session *session_find(const char *id)
{
    struct agent_session *session = nullptr;
    LIST_FOREACH (session, &sessions, in_list) {
        if (text_equal(session->id, id))
            break;
    }
    return session;
}

struct agent_session *session_create(const char *id)
{
    struct agent_session *session = xmalloc(sizeof *session);
    *session =
        (struct agent_session){.id = xstrdup(id), .last_received_at = clock_now(), .spool = -1};
    LIST_INSERT_HEAD(&sessions, session, in_list);
    return session;
}

void session_destroy(struct agent_session *session)
{
    LIST_REMOVE(session, in_list);
    stream_clear(&session->stream);
    close_fd(&session->spool);
    free(session->id);
    free(session);
}

static bool spool_frame(struct agent_session *session, const struct frame *frame)
{
    if (session->spool < 0) {
        autofree char *path = path_join(agent_get_directory(), "spool-XXXXXX");
        session->spool = mkostemp(path, O_CLOEXEC);
        unlink(path);
    }
    autobuffer struct buffer bytes = {0};
    frame_add(&bytes, frame);
    if (session->spool_end >= MAX_SPOOL || pwrite(session->spool, bytes.data, bytes.length,
                                                  session->spool_end) != (ssize_t)bytes.length)
        return false;
    session->spool_end += (off_t)bytes.length;
    return true;
}

bool session_try_send(struct agent_session *session, const struct frame *frame)
{
    if (session->spool_start == session->spool_end && !stream_is_full(&session->stream)) {
        stream_send(&session->stream, frame);
        return true;
    }
    bool is_disconnected =
        !session->peer || clock_now() - session->last_received_at > ABSENT_AFTER_SECONDS;
    return is_disconnected && spool_frame(session, frame);
}

void session_send_reply(struct agent_session *session, uint32_t id, const struct buffer *reply,
                        const struct error *err)
{
    autobuffer struct buffer failure = {0};
    if (!reply)
        failure_encode(&failure, err);
    const struct buffer *payload = reply ?: &failure;
    struct frame frame = {.kind = reply ? FRAME_REPLY : FRAME_FAILURE,
                          .id = id,
                          .payload = payload->data,
                          .length = payload->length};
    if (!session_try_send(session, &frame))
        stream_send(&session->stream, &frame);
}

int session_refill(struct agent_session *session, struct error *err)
{
    while (session->spool_start < session->spool_end && !stream_is_full(&session->stream)) {
        char header[FRAME_HEADER_SIZE] = {0};
        ssize_t got = pread(session->spool, header, sizeof header, session->spool_start);
        ssize_t size = frame_get_size(header, got > 0 ? (size_t)got : 0, err);
        struct buffer *back = queue_get_back(&session->stream.unacknowledged);
        if (size <= 0 || pread(session->spool, buffer_reserve(back, (size_t)size), (size_t)size,
                               session->spool_start) != size)
            return error_set(err, "cannot read back spooled output");
        buffer_resize(back, back->length + (size_t)size);
        session->spool_start += size;
    }
    if (session->spool_start == session->spool_end) {
        close_fd(&session->spool);
        session->spool_start = session->spool_end = 0;
    }
    return 0;
}

#include "request_queue.h"

#include "e2c/base/text.h"
#include "request_cache.h"
#include "workers.h"

#include <unistd.h>

/* The controller acknowledges only while less than STREAM_WINDOW is unread, so it has saved the
 * outcome of a request that this many acknowledged bytes follow. */
constexpr uint64_t CACHE_RETENTION_BYTES = 3 * STREAM_WINDOW;

struct queued_request {
    uint32_t id;
    struct buffer payload;
    struct request_envelope envelope;
    TAILQ_ENTRY(queued_request) in_queue;
};

/* The cached outcome of a request that has started. */
struct cache_entry {
    char *path;
    uint64_t end_offset; /* of its output, in the session's stream */
};

struct request_queue {
    TAILQ_HEAD(, queued_request) requests;
    uint32_t running_id;
    struct cache_entry cache_entries[MAX_ORDERED_REQUESTS]; /* a ring buffer */
    size_t started_count;
    size_t evicted_count;
};

static void destroy_request(struct request_queue *queue, struct queued_request *request)
{
    TAILQ_REMOVE(&queue->requests, request, in_queue);
    buffer_clear(&request->payload);
    message_clear(&request->envelope);
    free(request);
}

static struct queued_request *get_first_request(const struct agent_session *session)
{
    return session->request_queue ? TAILQ_FIRST(&session->request_queue->requests) : nullptr;
}

void request_queue_drop_all(struct agent_session *session)
{
    for (struct queued_request *request = get_first_request(session), *next = nullptr; request;
         request = next) {
        next = TAILQ_NEXT(request, in_queue);
        destroy_request(session->request_queue, request);
    }
}

void request_queue_remove(struct agent_session *session, uint32_t id)
{
    struct queued_request *request = get_first_request(session);
    while (request && request->id != id)
        request = TAILQ_NEXT(request, in_queue);
    if (request)
        destroy_request(session->request_queue, request);
}

size_t request_queue_stop(const char *tag)
{
    autoerror struct error err = {0};
    error_set(&err, "the request was stopped before it started");
    size_t stopped_count = 0;
    struct agent_session *session = nullptr;
    LIST_FOREACH (session, &sessions, in_list) {
        for (struct queued_request *request = get_first_request(session), *next = nullptr; request;
             request = next) {
            next = TAILQ_NEXT(request, in_queue);
            if (tag && !text_equal(request->envelope.options.tag, tag))
                continue;
            session_send_reply(session, request->id, nullptr, &err);
            destroy_request(session->request_queue, request);
            stopped_count++;
        }
    }
    return stopped_count;
}

/* A resumed loop replaces the earlier controller's, whose connection may still seem open. */
static void drop_superseded_requests(const struct agent_session *successor, const char *group)
{
    struct agent_session *session = nullptr;
    LIST_FOREACH (session, &sessions, in_list) {
        const struct queued_request *first = get_first_request(session);
        const struct cache_key *key = first ? first->envelope.options.cache_key : nullptr;
        if (session != successor && key && text_equal(key->group, group))
            request_queue_drop_all(session);
    }
}

void request_queue_add(struct agent_session *session, const struct frame *frame,
                       struct request_envelope *envelope)
{
    if (!session->request_queue) {
        session->request_queue = xcalloc(1, sizeof *session->request_queue);
        TAILQ_INIT(&session->request_queue->requests);
    }
    if (envelope->options.cache_key)
        drop_superseded_requests(session, envelope->options.cache_key->group);
    struct queued_request *request = xmalloc(sizeof *request);
    *request = (struct queued_request){.id = frame->id, .envelope = *envelope};
    *envelope = (struct request_envelope){0};
    buffer_add(&request->payload, frame->payload, frame->length);
    TAILQ_INSERT_TAIL(&session->request_queue->requests, request, in_queue);
}

static struct cache_entry *get_cache_entry(struct request_queue *queue, size_t index)
{
    return &queue->cache_entries[index % MAX_ORDERED_REQUESTS];
}

/* Call it when the next request has arrived and every earlier one has replied. */
static void evict_saved_outcomes(struct request_queue *queue, const struct stream *stream)
{
    if (queue->started_count > queue->evicted_count)
        get_cache_entry(queue, queue->started_count - 1)->end_offset =
            stream->acknowledged + queue_get_length(&stream->unacknowledged);
    for (; queue->evicted_count < queue->started_count; queue->evicted_count++) {
        struct cache_entry *entry = get_cache_entry(queue, queue->evicted_count);
        if (queue->started_count - queue->evicted_count < MAX_ORDERED_REQUESTS &&
            stream->acknowledged < entry->end_offset + CACHE_RETENTION_BYTES)
            return;
        if (entry->path)
            unlink(entry->path);
        free(STEAL(entry->path));
    }
}

static void start_first_request(struct agent_session *session)
{
    struct request_queue *queue = session->request_queue;
    struct queued_request *request = get_first_request(session);
    const struct request_options *options = &request->envelope.options;
    evict_saved_outcomes(queue, &session->stream);
    get_cache_entry(queue, queue->started_count++)->path =
        request_cache_get_path(options->cache_key);
    queue->running_id = request->id;
    const struct frame frame = {.kind = FRAME_REQUEST,
                                .id = request->id,
                                .payload = request->payload.data,
                                .length = request->payload.length};
    autoerror struct error err = {0};
    if (workers_start(session, &frame, options, &err) < 0)
        session_send_reply(session, request->id, nullptr, &err);
    destroy_request(queue, request);
}

void request_queue_dispatch(struct agent_session *session)
{
    while (get_first_request(session) && session->peer &&
           session->spool_start == session->spool_end &&
           !workers_are_serving(session, session->request_queue->running_id))
        start_first_request(session);
}

void request_queue_destroy(struct agent_session *session)
{
    request_queue_drop_all(session);
    for (size_t i = 0; session->request_queue && i < MAX_ORDERED_REQUESTS; i++)
        free(session->request_queue->cache_entries[i].path);
    free(STEAL(session->request_queue));
}

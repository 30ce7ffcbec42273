/* Validates a rank's calls before any is issued, so that all ranks reject an unreplayable trace at
 * once. The other files use the validated numbers as indexes. */
#include "replay.h"

/* Multiplied by an int count, this keeps a call's bytes within 63 bits. */
constexpr int64_t MAX_SIZE = INT64_C(1) << 32;

/* The count of numbered handles of each kind. */
struct handle_counts {
    int64_t comms, requests, messages, files;
    bool *sends; /* by request: whether each start sends a message */
    size_t sends_count;
};

[[nodiscard]] static int check_new_handle(int64_t number, int64_t *count, struct error *err)
{
    if (number < 0 || number > *count)
        return error_set(err, "invalid handle %lld: expected 0 to %lld", (long long)number,
                         (long long)*count);
    *count += number == *count;
    return 0;
}

[[nodiscard]] static int check_used_handle(int64_t number, int64_t count, struct error *err)
{
    if (number == TRACE_UNKNOWN)
        return error_set(err, "it uses a handle that was created by a call that is not recorded");
    return number < 0 || number >= count ? error_set(err, "it uses a handle that no call created")
                                         : 0;
}

[[nodiscard]] static int check_requests(const struct trace_call *call, int64_t count,
                                        struct error *err)
{
    const struct trace_list *requests = &call->list[TRACE_REQUESTS];
    enum trace_kind kind = call->kind;
    bool takes_many = kind == CALL_STARTALL || kind == CALL_WAITALL || kind == CALL_TESTALL ||
                      trace_kind_has(kind, TRACE_DONE);
    if (!takes_many && requests->length != 1)
        return error_set(err, "it takes one request");
    for (size_t i = 0; i < requests->length; i++) {
        if (requests->items[i] >= 0 && check_used_handle(requests->items[i], count, err) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static int check_items(const struct trace_list *list, int64_t limit,
                                     struct error *err)
{
    for (size_t i = 0; i < list->length; i++) {
        if (list->items[i] < 0 || list->items[i] >= limit)
            return error_set(err, "an item of a list is out of range");
    }
    return 0;
}

[[nodiscard]] static int check_length(const struct trace_call *call, enum trace_field field,
                                      enum trace_field model, struct error *err)
{
    if (call->list[field].length == call->list[model].length)
        return 0;
    return error_set(err, "its %s do not match its %s in length", trace_field_names[field],
                     trace_field_names[model]);
}

[[nodiscard]] static int check_list(const struct trace_call *call, enum trace_field field,
                                    const struct handle_counts *counts, struct error *err)
{
    const struct trace_list *list = &call->list[field];
    size_t requests = call->list[TRACE_REQUESTS].length;
    switch (field) {
    case TRACE_REQUESTS:
        return check_requests(call, counts->requests, err);
    case TRACE_DONE:
        return list->length > requests ? check_length(call, field, TRACE_REQUESTS, err)
                                       : check_items(list, (int64_t)requests, err);
    case TRACE_SOURCES:
    case TRACE_MATCHED_TAGS:
        return check_length(call, field, TRACE_REQUESTS, err);
    case TRACE_PERIODS:
        return check_length(call, field, TRACE_DIMS, err);
    case TRACE_MEMBERS:
        return 0;
    default:
        return check_items(list, MAX_SIZE, err);
    }
}

[[nodiscard]] static int check_scalar(const struct trace_call *call, enum trace_field field,
                                      struct handle_counts *counts, struct error *err)
{
    int64_t value = call->value[field];
    switch (field) {
    case TRACE_COMM:
        return check_used_handle(value, counts->comms, err);
    case TRACE_PEER_COMM:
        return value == TRACE_NONE ? 0 : check_used_handle(value, counts->comms, err);
    case TRACE_NEW_COMM:
        return value == TRACE_NONE ? 0 : check_new_handle(value, &counts->comms, err);
    case TRACE_REQUEST:
        return check_new_handle(value, &counts->requests, err);
    case TRACE_FILE:
        return call->kind == CALL_FILE_OPEN ? check_new_handle(value, &counts->files, err)
                                            : check_used_handle(value, counts->files, err);
    case TRACE_MESSAGE:
        if (value == TRACE_NONE || value == TRACE_NULL)
            return 0;
        return trace_kind_has(call->kind, TRACE_COMM)
                   ? check_new_handle(value, &counts->messages, err)
                   : check_used_handle(value, counts->messages, err);
    case TRACE_COUNT:
    case TRACE_RECV_COUNT:
    case TRACE_SIZE:
    case TRACE_RECV_SIZE:
        if (value < TRACE_NONE || value > MAX_SIZE)
            return error_set(err, "its %s is out of range", trace_field_names[field]);
        return 0;
    default:
        return 0;
    }
}

static bool is_race(const struct trace_call *call, enum trace_field field)
{
    bool may_be_wild = field == TRACE_PEER || field == TRACE_RECV_PEER;
    return field == TRACE_FLAG || field == TRACE_DONE ||
           (may_be_wild && call->value[field] == TRACE_ANY);
}

static void count_starts(const struct trace_call *call, const struct handle_counts *counts,
                         struct trace_validation *validation)
{
    for (size_t i = 0; i < call->list[TRACE_REQUESTS].length; i++) {
        int64_t request = call->list[TRACE_REQUESTS].items[i];
        validation->sends += request >= 0 && counts->sends[request];
        validation->receives += call->list[TRACE_SOURCES].items[i] >= 0;
    }
}

static void count_messages(const struct trace_call *call, struct handle_counts *counts,
                           struct trace_validation *validation)
{
    enum trace_kind kind = call->kind;
    bool is_exchange = kind == CALL_SENDRECV || kind == CALL_SENDRECV_REPLACE;
    bool is_send = is_exchange || (kind >= CALL_SEND && kind <= CALL_RSEND_INIT);
    bool sends = is_send && call->value[TRACE_PEER] >= 0;
    bool is_persistent = kind == CALL_SEND_INIT || kind == CALL_BSEND_INIT ||
                         kind == CALL_SSEND_INIT || kind == CALL_RSEND_INIT;
    bool receives = is_exchange || kind == CALL_RECV || kind == CALL_IRECV || kind == CALL_MPROBE ||
                    kind == CALL_IMPROBE;
    validation->sends += sends && !is_persistent;
    validation->receives += receives && call->value[TRACE_SOURCE] >= 0;
    if (trace_kind_has(kind, TRACE_REQUEST))
        *SLOT(counts->sends, counts->sends_count, call->value[TRACE_REQUEST]) =
            sends && is_persistent;
    if (kind == CALL_START || kind == CALL_STARTALL)
        count_starts(call, counts, validation);
}

[[nodiscard]] static int validate_call(const struct trace_call *call, struct handle_counts *counts,
                                       struct trace_validation *validation, struct error *err)
{
    validation->calls++;
    validation->opens_files |= call->kind == CALL_FILE_OPEN;
    for (const uint8_t *field = trace_signatures[call->kind].fields; *field; field++) {
        validation->has_races |= is_race(call, *field);
        if ((*field < TRACE_FIRST_LIST ? check_scalar(call, *field, counts, err)
                                       : check_list(call, *field, counts, err)) < 0)
            return -1;
    }
    count_messages(call, counts, validation);
    return 0;
}

int validate_rank(const struct trace *trace, int rank, struct trace_validation *validation,
                  struct error *err)
{
    scoped(trace_cursor) struct trace_cursor *cursor = trace_cursor_create(trace, rank, err);
    if (!cursor)
        return -1;
    struct handle_counts counts = {.comms = TRACE_COMM_SELF + 1};
    const struct trace_call *call = nullptr;
    int status = 0;
    while ((status = trace_cursor_next(cursor, &call, err)) > 0) {
        if (validate_call(call, &counts, validation, err) == 0)
            continue;
        error_wrap(err, "rank %d cannot make its call %llu, %s", rank,
                   (unsigned long long)validation->calls, trace_signatures[call->kind].name);
        status = error_status(err, STATUS_USAGE);
        break;
    }
    free(counts.sends);
    return status;
}

#include "recorder.h"

static void set_envelope(int peer, int tag, MPI_Comm comm)
{
    set_field(TRACE_COMM, get_comm_number(comm));
    set_field(TRACE_PEER, encode_rank(peer));
    set_field(TRACE_TAG, encode_tag(tag));
}

static void set_message(int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm)
{
    set_envelope(peer, tag, comm);
    set_data(true, count, type);
}

static void set_match(bool is_found, int peer, int tag, const MPI_Status *status)
{
    struct envelope envelope = {TRACE_NONE, TRACE_NONE};
    if (is_found)
        envelope = get_matched_envelope(encode_rank(peer), encode_tag(tag), status);
    set_field(TRACE_FLAG, is_found);
    set_field(TRACE_SOURCE, envelope.source);
    set_field(TRACE_MATCHED_TAG, envelope.tag);
}

static void set_exchange(int peer, int tag, const MPI_Status *status)
{
    set_field(TRACE_RECV_PEER, encode_rank(peer));
    set_field(TRACE_RECV_TAG, encode_tag(tag));
    set_match(true, peer, tag, status);
}

static struct handle *set_receive_request(MPI_Request *request, bool is_persistent)
{
    struct handle *handle = set_request(request, is_persistent);
    handle->peer = recorder.call.value[TRACE_PEER];
    handle->tag = recorder.call.value[TRACE_TAG];
    return handle;
}

static void set_new_message(bool is_found, const MPI_Message *message)
{
    if (!is_found || *message == MPI_MESSAGE_NO_PROC)
        set_field(TRACE_MESSAGE, is_found ? TRACE_NULL : TRACE_NONE);
    else
        set_field(TRACE_MESSAGE, handles_add(&recorder.messages, KEY(*message)));
}

static int64_t get_message_before_call(const MPI_Message *message)
{
    if (!message || *message == MPI_MESSAGE_NO_PROC || *message == MPI_MESSAGE_NULL)
        return TRACE_NULL;
    return get_number_before_call(&recorder.messages, KEY(*message));
}

static void set_received_message(int64_t number, int count, MPI_Datatype type)
{
    set_field(TRACE_MESSAGE, number);
    set_data(true, count, type);
    handles_release(&recorder.messages, number);
}

/* clang-format off */
#define MESSAGE int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm
#define MESSAGE_ count, type, peer, tag, comm
#define WITH_STATUS MPI_Status local_status; if (status == MPI_STATUS_IGNORE) status = &local_status

#define SENDS(ID, Name, name) \
    WRAP_BOTH(ID, Name, name, (const void *data, MESSAGE), (data, MESSAGE_), set_message(MESSAGE_)) \
    WRAP_STARTING(ID##_INIT, Name##_init, true, (const void *data, MESSAGE), (data, MESSAGE_), \
                  set_message(MESSAGE_))

SENDS(SEND, Send, send)
SENDS(BSEND, Bsend, bsend)
SENDS(SSEND, Ssend, ssend)
SENDS(RSEND, Rsend, rsend)

WRAP_WITH(RECV, Recv, (void *data, MESSAGE, MPI_Status *status), (data, MESSAGE_, status),
          WITH_STATUS, set_message(MESSAGE_); set_match(true, peer, tag, status))

WRAP(RECV_INIT, Recv_init, (void *data, MESSAGE, MPI_Request *request), (data, MESSAGE_, request),
     set_message(MESSAGE_); set_receive_request(request, true))

WRAP_WITH(SENDRECV, Sendrecv,
          (const void *data, int count, MPI_Datatype type, int peer, int tag, void *recv_data,
           int recv_count, MPI_Datatype recv_type, int from, int recv_tag, MPI_Comm comm,
           MPI_Status *status),
          (data, count, type, peer, tag, recv_data, recv_count, recv_type, from, recv_tag, comm, status),
          WITH_STATUS,
          set_message(MESSAGE_); set_recv_data(true, recv_count, recv_type);
          set_exchange(from, recv_tag, status))

WRAP_WITH(SENDRECV_REPLACE, Sendrecv_replace,
          (void *data, int count, MPI_Datatype type, int peer, int tag, int from, int recv_tag,
           MPI_Comm comm, MPI_Status *status),
          (data, count, type, peer, tag, from, recv_tag, comm, status),
          WITH_STATUS, set_message(MESSAGE_); set_exchange(from, recv_tag, status))

WRAP_WITH(PROBE, Probe, (int peer, int tag, MPI_Comm comm, MPI_Status *status),
          (peer, tag, comm, status),
          WITH_STATUS, set_envelope(peer, tag, comm); set_match(true, peer, tag, status))

WRAP_WITH(IPROBE, Iprobe, (int peer, int tag, MPI_Comm comm, int *flag, MPI_Status *status),
          (peer, tag, comm, flag, status),
          WITH_STATUS, set_envelope(peer, tag, comm); set_match(*flag, peer, tag, status))

WRAP_WITH(MPROBE, Mprobe,
          (int peer, int tag, MPI_Comm comm, MPI_Message *message, MPI_Status *status),
          (peer, tag, comm, message, status),
          WITH_STATUS, set_envelope(peer, tag, comm); set_match(true, peer, tag, status);
          set_new_message(true, message))

WRAP_WITH(IMPROBE, Improbe,
          (int peer, int tag, MPI_Comm comm, int *flag, MPI_Message *message, MPI_Status *status),
          (peer, tag, comm, flag, message, status),
          WITH_STATUS, set_envelope(peer, tag, comm); set_match(*flag, peer, tag, status);
          set_new_message(*flag, message))

WRAP_WITH(MRECV, Mrecv,
          (void *data, int count, MPI_Datatype type, MPI_Message *message, MPI_Status *status),
          (data, count, type, message, status),
          int64_t number = get_message_before_call(message), set_received_message(number, count, type))

WRAP_WITH(IMRECV, Imrecv,
          (void *data, int count, MPI_Datatype type, MPI_Message *message, MPI_Request *request),
          (data, count, type, message, request),
          int64_t number = get_message_before_call(message),
          set_received_message(number, count, type); set_request(request, false))

WRAP(BUFFER_ATTACH, Buffer_attach, (void *buffer, int size), (buffer, size), set_field(TRACE_COUNT, size))
WRAP(BUFFER_DETACH, Buffer_detach, (void *buffer, int *size), (buffer, size), )

int MPI_Irecv(void *data, MESSAGE, MPI_Request *request)
/* clang-format on */
{
    struct call_entry entry;
    if (!call_enter(&entry, CALL_IRECV, CALLER))
        return PMPI_Irecv(data, MESSAGE_, request);
    int result = PMPI_Irecv(data, MESSAGE_, request);
    if (call_returned(&entry, result)) {
        set_message(MESSAGE_);
        struct handle *handle = set_receive_request(request, false);
        call_record(&entry);
        handle->match = rank_log_expect(recorder.log, handle->peer, handle->tag);
        call_leave();
    }
    return result;
}

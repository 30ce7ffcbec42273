/* Sends, receives and probes. */
#include "pin.h"

#include <limits.h>

#define ENVELOPE decode_rank(FIELD(PEER)), decode_tag(FIELD(TAG)), decode_comm(FIELD(COMM))

static int issue_send(void)
{
    struct message_data data = get_send_data(FIELD(COUNT), FIELD(SIZE));
    switch (replay.call->kind) {
    case CALL_SEND:
        return ISSUE(Send, DATA(data), ENVELOPE);
    case CALL_BSEND:
        return MPI_Bsend(DATA(data), ENVELOPE);
    case CALL_SSEND:
        return MPI_Ssend(DATA(data), ENVELOPE);
    default:
        return MPI_Rsend(DATA(data), ENVELOPE);
    }
}

static int issue_send_request(typeof(&MPI_Isend) function)
{
    struct message_data data = get_send_data(FIELD(COUNT), FIELD(SIZE));
    struct replay_request *request = create_request();
    if (replay.call->kind == CALL_ISEND)
        request->bytes = data.count * FIELD(SIZE);
    return function(DATA(data), ENVELOPE, &request->handle);
}

static int issue_receive(void)
{
    struct message_data data = get_receive_data(FIELD(COUNT), FIELD(SIZE));
    if (replay.call->kind == CALL_RECV)
        return ISSUE(Recv, DATA(data), ENVELOPE, MPI_STATUS_IGNORE);
    struct replay_request *request = create_request();
    if (replay.call->kind == CALL_IRECV) {
        request->is_unmatched = FIELD(SOURCE) == TRACE_NONE;
        return ISSUE(Irecv, DATA(data), ENVELOPE, &request->handle);
    }
    request->is_persistent_receive = true;
    request->receive = (struct receive){ENVELOPE, data.count, FIELD(SIZE)};
    return MPI_Recv_init(DATA(data), ENVELOPE, &request->handle);
}

static int issue_exchange(void)
{
    int to = decode_rank(FIELD(PEER));
    int from = decode_rank(FIELD(RECV_PEER));
    MPI_Comm comm = decode_comm(FIELD(COMM));
    if (replay.call->kind == CALL_SENDRECV_REPLACE) {
        struct message_data data = get_receive_data(FIELD(COUNT), FIELD(SIZE));
        return ISSUE(Sendrecv_replace, DATA(data), to, decode_tag(FIELD(TAG)), from,
                     decode_tag(FIELD(RECV_TAG)), comm, MPI_STATUS_IGNORE);
    }
    struct message_data out = get_send_data(FIELD(COUNT), FIELD(SIZE));
    struct message_data in = get_receive_data(FIELD(RECV_COUNT), FIELD(RECV_SIZE));
    return ISSUE(Sendrecv, DATA(out), to, decode_tag(FIELD(TAG)), DATA(in), from,
                 decode_tag(FIELD(RECV_TAG)), comm, MPI_STATUS_IGNORE);
}

static int issue_matching_probe(void)
{
    int flag = 0;
    MPI_Message message = MPI_MESSAGE_NULL;
    int code = replay.call->kind == CALL_MPROBE
                   ? ISSUE(Mprobe, ENVELOPE, &message, MPI_STATUS_IGNORE)
                   : ISSUE(Improbe, ENVELOPE, &flag, &message, MPI_STATUS_IGNORE);
    if (FIELD(MESSAGE) >= 0)
        *SLOT(replay.messages, replay.message_count, FIELD(MESSAGE)) = message;
    return code;
}

static int issue_matched_receive(void)
{
    struct message_data data = get_receive_data(FIELD(COUNT), FIELD(SIZE));
    MPI_Message from_nobody = MPI_MESSAGE_NO_PROC;
    MPI_Message *message = FIELD(MESSAGE) < 0 ? &from_nobody : &replay.messages[FIELD(MESSAGE)];
    return replay.call->kind == CALL_MRECV
               ? MPI_Mrecv(DATA(data), message, MPI_STATUS_IGNORE)
               : MPI_Imrecv(DATA(data), message, &create_request()->handle);
}

/* A slower network drains the buffer later, and each MPI adds its own overhead per message. */
static int pad_buffer_size(int size)
{
    enum { FACTOR = 4, EXTRA = 64 << 20 };
    return size < (INT_MAX - EXTRA) / FACTOR ? FACTOR * size + EXTRA : INT_MAX;
}

static int issue_detach(void)
{
    autofree void *buffer = nullptr;
    int size = 0;
    return MPI_Buffer_detach(&buffer, &size);
}

int issue_message(void)
{
    int flag = 0;
    switch (replay.call->kind) {
    case CALL_SEND:
    case CALL_BSEND:
    case CALL_SSEND:
    case CALL_RSEND:
        return issue_send();
    case CALL_ISEND:
        return issue_send_request(MPI_Isend);
    case CALL_IBSEND:
        return issue_send_request(MPI_Ibsend);
    case CALL_ISSEND:
        return issue_send_request(MPI_Issend);
    case CALL_IRSEND:
        return issue_send_request(MPI_Irsend);
    case CALL_SEND_INIT:
        return issue_send_request(MPI_Send_init);
    case CALL_BSEND_INIT:
        return issue_send_request(MPI_Bsend_init);
    case CALL_SSEND_INIT:
        return issue_send_request(MPI_Ssend_init);
    case CALL_RSEND_INIT:
        return issue_send_request(MPI_Rsend_init);
    case CALL_RECV:
    case CALL_IRECV:
    case CALL_RECV_INIT:
        return issue_receive();
    case CALL_SENDRECV:
    case CALL_SENDRECV_REPLACE:
        return issue_exchange();
    case CALL_PROBE:
        return ISSUE(Probe, ENVELOPE, MPI_STATUS_IGNORE);
    case CALL_IPROBE:
        return ISSUE(Iprobe, ENVELOPE, &flag, MPI_STATUS_IGNORE);
    case CALL_MPROBE:
    case CALL_IMPROBE:
        return issue_matching_probe();
    case CALL_MRECV:
    case CALL_IMRECV:
        return issue_matched_receive();
    case CALL_BUFFER_ATTACH:
        return ISSUE(Buffer_attach, xmalloc(pad_buffer_size((int)FIELD(COUNT))), (int)FIELD(COUNT));
    case CALL_BUFFER_DETACH:
        return issue_detach();
    default:
        return CALL_NOT_HANDLED;
    }
}

/* Pinning */

static int get_unused_tag(void)
{
    int *highest = nullptr;
    int is_set = 0;
    PMPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &highest, &is_set);
    return *highest;
}

void pin_envelope(int64_t matched_source, int64_t matched_tag, int *source, int *tag)
{
    if (matched_source >= 0) {
        *source = (int)matched_source;
        *tag = matched_tag >= 0 ? (int)matched_tag : get_unused_tag();
    } else if (matched_source == TRACE_NONE) {
        *tag = get_unused_tag();
    }
}

static void pin_match(int *source, int *tag)
{
    pin_envelope(FIELD(SOURCE), FIELD(MATCHED_TAG), source, tag);
}

int PMPI_Recv(void *data, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm,
              MPI_Status *status)
{
    if (IS_ISSUED(Recv))
        pin_match(&source, &tag);
    return REAL(Recv)(data, count, type, source, tag, comm, status);
}

int PMPI_Irecv(void *data, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm,
               MPI_Request *request)
{
    if (IS_ISSUED(Irecv))
        pin_match(&source, &tag);
    return REAL(Irecv)(data, count, type, source, tag, comm, request);
}

int PMPI_Sendrecv(const void *out, int out_count, MPI_Datatype out_type, int to, int out_tag,
                  void *in, int in_count, MPI_Datatype in_type, int source, int tag, MPI_Comm comm,
                  MPI_Status *status)
{
    if (IS_ISSUED(Sendrecv))
        pin_match(&source, &tag);
    return REAL(Sendrecv)(out, out_count, out_type, to, out_tag, in, in_count, in_type, source, tag,
                          comm, status);
}

int PMPI_Sendrecv_replace(void *data, int count, MPI_Datatype type, int to, int out_tag, int source,
                          int tag, MPI_Comm comm, MPI_Status *status)
{
    if (IS_ISSUED(Sendrecv_replace))
        pin_match(&source, &tag);
    return REAL(Sendrecv_replace)(data, count, type, to, out_tag, source, tag, comm, status);
}

int PMPI_Probe(int source, int tag, MPI_Comm comm, MPI_Status *status)
{
    if (IS_ISSUED(Probe))
        pin_match(&source, &tag);
    return REAL(Probe)(source, tag, comm, status);
}

int PMPI_Mprobe(int source, int tag, MPI_Comm comm, MPI_Message *message, MPI_Status *status)
{
    if (IS_ISSUED(Mprobe))
        pin_match(&source, &tag);
    return REAL(Mprobe)(source, tag, comm, message, status);
}

/* Still calls MPI, so that it can make progress. */
static int probe_and_discard(int source, int tag, MPI_Comm comm)
{
    int flag = 0;
    return REAL(Iprobe)(source, tag, comm, &flag, MPI_STATUS_IGNORE);
}

int PMPI_Iprobe(int source, int tag, MPI_Comm comm, int *flag, MPI_Status *status)
{
    if (!IS_ISSUED(Iprobe))
        return REAL(Iprobe)(source, tag, comm, flag, status);
    *flag = FIELD(FLAG) != 0;
    if (replay.skips_poll)
        return MPI_SUCCESS;
    pin_match(&source, &tag);
    return *flag ? REAL(Probe)(source, tag, comm, status) : probe_and_discard(source, tag, comm);
}

int PMPI_Improbe(int source, int tag, MPI_Comm comm, int *flag, MPI_Message *message,
                 MPI_Status *status)
{
    if (!IS_ISSUED(Improbe))
        return REAL(Improbe)(source, tag, comm, flag, message, status);
    *flag = FIELD(FLAG) != 0;
    if (replay.skips_poll)
        return MPI_SUCCESS;
    pin_match(&source, &tag);
    return *flag ? REAL(Mprobe)(source, tag, comm, message, status)
                 : probe_and_discard(source, tag, comm);
}

int PMPI_Buffer_attach(void *buffer, int size)
{
    return REAL(Buffer_attach)(buffer, IS_ISSUED(Buffer_attach) ? pad_buffer_size(size) : size);
}

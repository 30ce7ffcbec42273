/* A small standard send may have completed early only because the recorded MPI buffered it. If this
 * MPI buffers less, the program would have taken another path through its wildcards and tests,
 * whereas the replay, pinned to the recorded path, would block forever. A stalled send is therefore
 * detached, as if buffered, and so is every later send that is no larger. */
#include "pin.h"

#include "e2c/base/clock.h"

enum { ALWAYS_BUFFERED = 256, NEVER_BUFFERED = 256 << 10 };

constexpr double TIMEOUT_S = 2;
constexpr double TIMEOUT_IN_RECORDED_CALLS = 100;

static int64_t max_detached_bytes;

bool send_can_detach(int64_t bytes)
{
    return replay.may_detach_sends && bytes > ALWAYS_BUFFERED && bytes <= NEVER_BUFFERED;
}

int send_finish(MPI_Request *request, int64_t bytes, MPI_Status *status)
{
    double deadline = 0;
    do {
        int is_done = 0;
        int code = REAL(Test)(request, &is_done, status);
        if (code != MPI_SUCCESS || is_done)
            return code;
        if (deadline == 0)
            deadline = clock_now() + TIMEOUT_S + TIMEOUT_IN_RECORDED_CALLS * replay.time->inside;
    } while (bytes > max_detached_bytes && clock_now() < deadline);

    max_detached_bytes = bytes > max_detached_bytes ? bytes : max_detached_bytes;
    replay.detached_send_count++;
    int code = REAL(Request_free)(request);
    return code == MPI_SUCCESS ? REAL(Wait)(request, status) : code; /* for an empty status */
}

int PMPI_Send(const void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm)
{
    if (!IS_ISSUED(Send) || !send_can_detach(count * FIELD(SIZE)))
        return REAL(Send)(data, count, type, peer, tag, comm);
    MPI_Request request = MPI_REQUEST_NULL;
    int code = PMPI_Isend(data, count, type, peer, tag, comm, &request);
    return code == MPI_SUCCESS ? send_finish(&request, count * FIELD(SIZE), MPI_STATUS_IGNORE)
                               : code;
}

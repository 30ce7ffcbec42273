/* Converts a trace's numbers to MPI handles, constants, datatypes and buffers. */
#include "replay.h"

#include "e2c/base/clock.h"

#include <errno.h>
#include <limits.h>
#include <search.h>
#include <stdckdint.h>
#include <string.h>
#include <sys/mman.h>

enum { MAX_TYPES = 4096, MIN_BUFFER_BYTES = 1 << 16, MAX_FILLED = 1 << 28 };

struct sized_type {
    int64_t size;
    MPI_Datatype type;
};

struct mapped_buffer {
    char *bytes;
    size_t length;
};

static void *types; /* a search tree of struct sized_type */
static size_t type_count;
static MPI_Op noop_operation;
static struct mapped_buffer outgoing, incoming;

static void combine_noop(void *, void *, int *, MPI_Datatype *)
{
}

void arguments_start(void)
{
    *APPEND(replay.comms, replay.comm_count) = MPI_COMM_WORLD;
    *APPEND(replay.comms, replay.comm_count) = MPI_COMM_SELF;
    PMPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    PMPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    PMPI_Op_create(combine_noop, true, &noop_operation);
}

int decode_rank(int64_t value)
{
    switch (value) {
    case TRACE_ANY:
        return MPI_ANY_SOURCE;
    case TRACE_NULL:
        return MPI_PROC_NULL;
    case TRACE_IS_ROOT:
        return MPI_ROOT;
    case TRACE_NONE:
        return MPI_UNDEFINED;
    default:
        return (int)value;
    }
}

int decode_tag(int64_t value)
{
    return value == TRACE_ANY ? MPI_ANY_TAG : (int)value;
}

MPI_Comm decode_comm(int64_t number)
{
    return number < 0 ? MPI_COMM_NULL : replay.comms[number];
}

static MPI_Datatype get_predefined_type(int64_t size)
{
    switch (size) {
    case TRACE_NONE:
    case 1:
        return MPI_UINT8_T;
    case 2:
        return MPI_UINT16_T;
    case 4:
        return MPI_UINT32_T;
    case 8:
        return MPI_UINT64_T;
    default:
        return MPI_DATATYPE_NULL;
    }
}

static int compare_sizes(const void *a, const void *b)
{
    int64_t left = ((const struct sized_type *)a)->size;
    int64_t right = ((const struct sized_type *)b)->size;
    return (left > right) - (left < right);
}

/* Composed of 1 GiB blocks and a remainder, since MPI counts are ints. */
static MPI_Datatype make_type(int64_t size)
{
    enum { GIB = 1 << 30 };
    MPI_Datatype type = MPI_DATATYPE_NULL;
    if (size <= INT_MAX) {
        PMPI_Type_contiguous((int)size, MPI_BYTE, &type);
    } else {
        MPI_Datatype parts[] = {MPI_DATATYPE_NULL, MPI_BYTE};
        PMPI_Type_contiguous(GIB, MPI_BYTE, &parts[0]);
        PMPI_Type_create_struct(2, (int[]){(int)(size / GIB), (int)(size % GIB)},
                                (MPI_Aint[]){0, size - size % GIB}, parts, &type);
        PMPI_Type_free(&parts[0]);
    }
    if (PMPI_Type_commit(&type) != MPI_SUCCESS)
        replay_abort("cannot create a datatype of %lld bytes", (long long)size);
    return type;
}

MPI_Datatype decode_type(int64_t size)
{
    MPI_Datatype predefined = get_predefined_type(size);
    if (predefined != MPI_DATATYPE_NULL)
        return predefined;
    struct sized_type **existing = tfind(&(struct sized_type){size}, &types, compare_sizes);
    if (existing)
        return (*existing)->type;
    struct sized_type *entry = xmalloc(sizeof *entry);
    *entry = (struct sized_type){size, make_type(size)};
    tsearch(entry, &types, compare_sizes);
    type_count++;
    return entry->type;
}

static void free_type(void *node)
{
    PMPI_Type_free(&((struct sized_type *)node)->type);
    free(node);
}

/* MPI keeps a freed type for the requests that still use it. */
void arguments_release(bool all)
{
    if (type_count < MAX_TYPES && !all)
        return;
    tdestroy(types, free_type);
    types = nullptr;
    type_count = 0;
}

MPI_Op decode_operation(int64_t size)
{
    return get_predefined_type(size) != MPI_DATATYPE_NULL ? MPI_BOR : noop_operation;
}

/* An outgrown buffer stays mapped, since requests may be using it; doubling bounds the waste. Pages
 * use memory only once touched, so a receive may offer far more capacity than it needs. */
static bool grow_buffer(struct mapped_buffer *buffer, int64_t count, int64_t size)
{
    size_t needed = 0;
    if (count > 0 && size > 0 && ckd_mul(&needed, count, size))
        needed = SIZE_MAX;
    if (buffer->bytes && needed <= buffer->length)
        return false;
    size_t doubled = buffer->bytes ? 2 * buffer->length : MIN_BUFFER_BYTES;
    buffer->length = needed > doubled ? needed : doubled;
    buffer->bytes = mmap(nullptr, buffer->length, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (buffer->bytes == MAP_FAILED)
        replay_abort("cannot map %zu bytes: %s", buffer->length, strerror(errno));
    return true;
}

void *get_send_buffer(int64_t count, int64_t size)
{
    /* Untouched pages all map one zero page, which would be sent from the CPU cache. */
    if (grow_buffer(&outgoing, count, size)) {
        double start = clock_now();
        memset(outgoing.bytes, 1, outgoing.length < MAX_FILLED ? outgoing.length : MAX_FILLED);
        pace_add_overrun(start);
    }
    return outgoing.bytes;
}

void *get_receive_buffer(int64_t count, int64_t size)
{
    grow_buffer(&incoming, count, size);
    return incoming.bytes;
}

struct message_data get_send_data(int64_t count, int64_t size)
{
    return (struct message_data){get_send_buffer(count, size), count < 0 ? 0 : (int)count,
                                 decode_type(size)};
}

struct message_data get_receive_data(int64_t count, int64_t size)
{
    return (struct message_data){get_receive_buffer(count, size), count < 0 ? 0 : (int)count,
                                 decode_type(size)};
}

int *decode_ints(const struct trace_list *list)
{
    int *ints = xcalloc(list->length + 1, sizeof *ints);
    for (size_t i = 0; i < list->length; i++)
        ints[i] = (int)list->items[i];
    return ints;
}

struct replay_request *get_request(int64_t number)
{
    return number < 0 ? nullptr : &replay.requests[number];
}

struct replay_request *create_request(void)
{
    struct replay_request *request = SLOT(replay.requests, replay.request_count, FIELD(REQUEST));
    free(request->arrays);
    *request = (struct replay_request){.handle = MPI_REQUEST_NULL, .substitute = MPI_REQUEST_NULL};
    return request;
}

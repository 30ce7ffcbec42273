/* Makes every call that e2c records, on four ranks, and one that it does not.
 *
 *     families FILE     FILE is written, read and left behind
 *
 * It prints a sum of all that it received. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { RANKS = 4, ROOM = 64, NAP_MICROSECONDS = 300 };

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank, left, right;
static int out[ROOM], in[ROOM];
static long sum;
static MPI_Request request;
static MPI_Status statuses[2 * RANKS];

static void absorb(void)
{
    for (int i = 0; i < ROOM; i++) {
        sum = (sum * 3 + in[i]) % 1000003;
        in[i] = 0;
    }
}

/* Makes a call, and then its non-blocking form. */
#define BOTH(blocking, immediate, ...)                                                             \
    (MPI_##blocking(__VA_ARGS__), absorb(), MPI_##immediate(__VA_ARGS__, &request),                \
     MPI_Wait(&request, IGNORE), absorb())

/* Makes a call until it sets `flag`. */
#define POLL(call)                                                                                 \
    for (int flag = 0; (call) == MPI_SUCCESS && !flag;)                                            \
    usleep(NAP_MICROSECONDS)

typedef int sender(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int requester(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static void send_in_mode(sender *send, requester *isend, requester *init)
{
    MPI_Request requests[5];
    for (int i = 0; i < 3; i++)
        MPI_Irecv(&in[8 * i], 8, MPI_INT, left, i, WORLD, &requests[i]);
    MPI_Barrier(WORLD); /* for the ready mode */
    send(out, 3, MPI_INT, right, 0, WORLD);
    isend(out, 4, MPI_INT, right, 1, WORLD, &requests[3]);
    init(out, 5, MPI_INT, right, 2, WORLD, &requests[4]);
    MPI_Start(&requests[4]);
    MPI_Waitall(5, requests, statuses);
    MPI_Request_free(&requests[4]);
    absorb();
}

static void send_in_all_modes(void)
{
    static char buffer[4096];
    void *detached = nullptr;
    int size = 0;
    send_in_mode(MPI_Send, MPI_Isend, MPI_Send_init);
    send_in_mode(MPI_Ssend, MPI_Issend, MPI_Ssend_init);
    send_in_mode(MPI_Rsend, MPI_Irsend, MPI_Rsend_init);
    MPI_Buffer_attach(buffer, sizeof buffer);
    send_in_mode(MPI_Bsend, MPI_Ibsend, MPI_Bsend_init);
    MPI_Buffer_detach(&detached, &size);
    MPI_Sendrecv(out, 2, MPI_INT, right, 3, in, 9, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD,
                 IGNORE);
    MPI_Barrier(WORLD);
    MPI_Sendrecv_replace(in, 2, MPI_INT, left, 4, MPI_ANY_SOURCE, 4, WORLD, IGNORE);
    MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    MPI_Recv(in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, IGNORE);
    absorb();
}

static void probe(void)
{
    MPI_Request sends[4];
    MPI_Message messages[2];
    for (int i = 0; i < 4; i++)
        MPI_Isend(out, i + 1, MPI_INT, right, 10 + i, WORLD, &sends[i]);
    MPI_Probe(MPI_ANY_SOURCE, 10, WORLD, IGNORE);
    MPI_Recv(in, 1, MPI_INT, left, 10, WORLD, IGNORE);
    POLL(MPI_Iprobe(left, MPI_ANY_TAG, WORLD, &flag, IGNORE));
    MPI_Recv(&in[8], 2, MPI_INT, left, MPI_ANY_TAG, WORLD, IGNORE);
    MPI_Mprobe(left, 12, WORLD, &messages[0], IGNORE);
    POLL(MPI_Improbe(MPI_ANY_SOURCE, 13, WORLD, &flag, &messages[1], IGNORE));
    MPI_Imrecv(&in[16], 4, MPI_INT, &messages[1], &request);
    MPI_Mrecv(&in[24], 3, MPI_INT, &messages[0], IGNORE);
    MPI_Wait(&request, IGNORE);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &messages[0], IGNORE);
    MPI_Mrecv(in, 1, MPI_INT, &messages[0], IGNORE);
    MPI_Waitall(4, sends, statuses);
    absorb();
}

static void complete(void)
{
    MPI_Request three[3] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    int index = 0;
    int indices[3];
    MPI_Recv_init(in, 2, MPI_INT, MPI_ANY_SOURCE, 20, WORLD, &three[0]);
    MPI_Send_init(out, 2, MPI_INT, right, 20, WORLD, &three[2]);
    MPI_Startall(1, three);
    MPI_Start(&three[2]);
    POLL(MPI_Testall(3, three, &flag, statuses));
    MPI_Waitany(3, three, &index, IGNORE); /* none is active now */
    MPI_Waitsome(3, three, &index, indices, statuses);
    POLL(MPI_Testsome(3, three, &flag, indices, statuses));
    POLL(MPI_Testany(3, three, &index, &flag, IGNORE));
    MPI_Request_free(&three[0]);
    MPI_Request_free(&three[2]);

    MPI_Irecv(&in[4], 2, MPI_INT, left, 21, WORLD, &three[1]);
    MPI_Issend(out, 2, MPI_INT, right, 21, WORLD, &three[0]);
    POLL(MPI_Request_get_status(three[1], &flag, IGNORE));
    POLL(MPI_Test(&three[0], &flag, IGNORE));
    POLL(MPI_Testany(3, three, &index, &flag, IGNORE));

    /* One receive is cancelled in time, and one too late. */
    MPI_Irecv(&in[8], 1, MPI_INT, MPI_ANY_SOURCE, 22, WORLD, &three[0]);
    MPI_Irecv(&in[9], 1, MPI_INT, MPI_ANY_SOURCE, 23, WORLD, &three[1]);
    MPI_Ssend(out, 1, MPI_INT, right, 23, WORLD);
    MPI_Barrier(WORLD);
    MPI_Cancel(&three[0]);
    MPI_Cancel(&three[1]);
    MPI_Waitall(3, three, statuses);
    absorb();
}

static void reduce(void)
{
    static const int counts[RANKS] = {1, 2, 0, 3};
    BOTH(Barrier, Ibarrier, WORLD);
    BOTH(Bcast, Ibcast, rank == 1 ? out : in, 5, MPI_INT, 1, WORLD);
    BOTH(Reduce, Ireduce, out, in, 6, MPI_INT, MPI_SUM, 2, WORLD);
    BOTH(Allreduce, Iallreduce, out, in, 7, MPI_INT, MPI_MAX, WORLD);
    BOTH(Scan, Iscan, out, in, 2, MPI_INT, MPI_SUM, WORLD);
    BOTH(Exscan, Iexscan, out, rank ? in : &out[ROOM - 2], 2, MPI_INT, MPI_SUM, WORLD);
    BOTH(Reduce_scatter_block, Ireduce_scatter_block, out, in, 3, MPI_INT, MPI_SUM, WORLD);
    BOTH(Reduce_scatter, Ireduce_scatter, out, in, counts, MPI_INT, MPI_SUM, WORLD);
    struct {
        double value;
        int rank;
    } best = {rank % 3, rank};
    MPI_Allreduce(MPI_IN_PLACE, &best, 1, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
    sum += best.rank;
}

static void redistribute(void)
{
    static const int counts[RANKS] = {1, 2, 3, 4};
    static const int at[RANKS] = {0, 16, 32, 48};
    const int own = counts[rank];
    const int owns[RANKS] = {own, own, own, own};
    const MPI_Datatype types[RANKS] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_CHAR};
    const MPI_Datatype own_types[RANKS] = {types[rank], types[rank], types[rank], types[rank]};
    BOTH(Gather, Igather, out, 2, MPI_INT, in, 2, MPI_INT, 3, WORLD);
    BOTH(Gatherv, Igatherv, out, own, MPI_INT, in, counts, at, MPI_INT, 0, WORLD);
    BOTH(Scatter, Iscatter, out, 3, MPI_INT, in, 3, MPI_INT, 1, WORLD);
    BOTH(Scatterv, Iscatterv, out, counts, at, MPI_INT, in, own, MPI_INT, 2, WORLD);
    BOTH(Allgather, Iallgather, out, 2, MPI_INT, in, 1, MPI_2INT, WORLD);
    BOTH(Allgatherv, Iallgatherv, out, own, MPI_INT, in, counts, at, MPI_INT, WORLD);
    BOTH(Alltoall, Ialltoall, out, 3, MPI_INT, in, 3, MPI_INT, WORLD);
    BOTH(Alltoallv, Ialltoallv, out, counts, at, MPI_INT, in, owns, at, MPI_INT, WORLD);
    BOTH(Alltoallw, Ialltoallw, out, counts, at, types, in, owns, at, own_types, WORLD);

    const MPI_Datatype none = MPI_DATATYPE_NULL;
    MPI_Gather(rank == 0 ? MPI_IN_PLACE : out, 2, MPI_INT, in, 2, MPI_INT, 0, WORLD);
    MPI_Scatter(out, 2, MPI_INT, rank == 0 ? MPI_IN_PLACE : in, 2, MPI_INT, 0, WORLD);
    MPI_Allgatherv(MPI_IN_PLACE, 0, none, in, counts, at, MPI_INT, WORLD);
    MPI_Alltoall(MPI_IN_PLACE, 0, none, in, 2, MPI_INT, WORLD);
    MPI_Alltoallv(MPI_IN_PLACE, nullptr, nullptr, none, in, (int[RANKS]){2, 2, 2, 2}, at, MPI_INT,
                  WORLD);
    absorb();
}

/* Shows that the members and their order are right, and frees it. */
static void use(MPI_Comm *comm)
{
    if (*comm == MPI_COMM_NULL)
        return;
    int own = 0;
    int size = 0;
    MPI_Comm_rank(*comm, &own);
    MPI_Comm_size(*comm, &size);
    MPI_Sendrecv(out, own + 1, MPI_INT, (own + 1) % size, own, in, RANKS, MPI_INT,
                 (own + size - 1) % size, (own + size - 1) % size, *comm, IGNORE);
    absorb();
    MPI_Comm_free(comm);
}

static void make_communicators(void)
{
    static const int one = 1;
    MPI_Comm made[11];
    MPI_Comm *next = made;
    MPI_Group all = MPI_GROUP_NULL;
    MPI_Group some = MPI_GROUP_NULL;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 3, (int[]){3, 0, 2}, &some);
    MPI_Comm_dup(WORLD, next++);
    MPI_Comm_dup_with_info(MPI_COMM_SELF, MPI_INFO_NULL, next++);
    MPI_Comm_idup(WORLD, next++, &request);
    MPI_Wait(&request, IGNORE);
    MPI_Comm_split(WORLD, rank == 2 ? MPI_UNDEFINED : 7, -rank, next++);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, -rank, MPI_INFO_NULL, next++);
    MPI_Comm_create(WORLD, some, next++);
    if (rank != 1)
        MPI_Comm_create_group(WORLD, some, 5, next++);
    MPI_Cart_create(WORLD, 2, (int[]){3, 1}, (int[]){1, 0}, 1, next++);
    MPI_Graph_create(WORLD, 2, (int[]){1, 2}, (int[]){1, 0}, 0, next++);
    MPI_Dist_graph_create(WORLD, 1, &rank, &one, &right, &one, MPI_INFO_NULL, 0, next++);
    MPI_Dist_graph_create_adjacent(WORLD, 1, &left, &one, 1, &right, &one, MPI_INFO_NULL, 0, next);
    MPI_Neighbor_allgather(out, 1, MPI_INT, in, 1, MPI_INT, *next++); /* not recorded */
    for (MPI_Comm *comm = made; comm < next; comm++)
        use(comm);
    MPI_Group_free(&some);
    MPI_Group_free(&all);
}

static void join_halves(void)
{
    MPI_Comm grid = MPI_COMM_NULL;
    MPI_Comm half = MPI_COMM_NULL;
    MPI_Comm between = MPI_COMM_NULL;
    MPI_Comm joined = MPI_COMM_NULL;
    MPI_Cart_create(WORLD, 2, (int[]){2, 2}, (int[]){0, 0}, 0, &grid);
    MPI_Cart_sub(grid, (int[]){0, 1}, &half);
    MPI_Intercomm_create(half, 0, WORLD, rank < 2 ? 2 : 0, 30, &between);
    int root = rank == 0 ? MPI_ROOT : rank == 1 ? MPI_PROC_NULL : 0;
    MPI_Bcast(rank == 0 ? out : in, 2, MPI_INT, root, between);
    MPI_Gatherv(out, 2, MPI_INT, in, (int[]){2, 2}, (int[]){0, 2}, MPI_INT, root, between);
    MPI_Sendrecv(out, 1, MPI_INT, rank % 2, 0, &in[8], 1, MPI_INT, MPI_ANY_SOURCE, 0, between,
                 IGNORE);
    MPI_Intercomm_merge(between, rank < 2, &joined);
    MPI_Comm_free(&between);
    use(&joined);
    use(&half);
    use(&grid);
}

#define FILE_BOTH(blocking, immediate, ...)                                                        \
    (MPI_File_##blocking(__VA_ARGS__, IGNORE), MPI_File_##immediate(__VA_ARGS__, &request),        \
     MPI_Wait(&request, IGNORE), absorb())

/* Which rank reads what through the shared pointer is left to chance, so that is not summed. */
#define TRANSFER(verb, file, data, unsummed)                                                       \
    (FILE_BOTH(verb, i##verb, file, data, 2, MPI_INT),                                             \
     FILE_BOTH(verb##_all, i##verb##_all, file, data, 3, MPI_INT),                                 \
     FILE_BOTH(verb##_at, i##verb##_at, file, 1000 + 8 * rank, data, 4, MPI_INT),                  \
     FILE_BOTH(verb##_at_all, i##verb##_at_all, file, 2000 + 8 * rank, data, 5, MPI_INT),          \
     MPI_File_##verb##_all_begin(file, data, 6, MPI_INT),                                          \
     MPI_File_##verb##_all_end(file, data, IGNORE),                                                \
     MPI_File_##verb##_at_all_begin(file, 3000 + 8 * rank, data, 7, MPI_INT),                      \
     MPI_File_##verb##_at_all_end(file, data, IGNORE),                                             \
     MPI_File_##verb##_ordered(file, data, 1, MPI_INT, IGNORE),                                    \
     MPI_File_##verb##_ordered_begin(file, data, 2, MPI_INT),                                      \
     MPI_File_##verb##_ordered_end(file, data, IGNORE), absorb(),                                  \
     FILE_BOTH(verb##_shared, i##verb##_shared, file, unsummed, 1, MPI_INT))

static MPI_File open_at_own_part(const char *path, int mode)
{
    MPI_File file = MPI_FILE_NULL;
    if (MPI_File_open(WORLD, path, mode, MPI_INFO_NULL, &file) != MPI_SUCCESS)
        MPI_Abort(WORLD, 1);
    MPI_File_set_view(file, 16, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_seek(file, 100 * rank, MPI_SEEK_SET);
    MPI_File_seek(file, 100, MPI_SEEK_CUR);
    return file;
}

static void write_and_read(const char *path)
{
    int unsummed = 0;
    MPI_File file = open_at_own_part(path, MPI_MODE_WRONLY | MPI_MODE_CREATE | MPI_MODE_EXCL);
    TRANSFER(write, file, out, &unsummed);
    MPI_File_sync(file);
    MPI_File_close(&file);
    file = open_at_own_part(path, MPI_MODE_RDONLY);
    TRANSFER(read, file, in, &unsummed);
    MPI_File_seek(file, -2, MPI_SEEK_END);
    MPI_File_close(&file);
}

int main(int argc, char **argv)
{
    int size = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    if (size != RANKS || argc != 2)
        MPI_Abort(WORLD, 2);
    left = (rank + RANKS - 1) % RANKS;
    right = (rank + 1) % RANKS;
    for (int i = 0; i < ROOM; i++)
        out[i] = 100 * rank + i;

    send_in_all_modes();
    probe();
    complete();
    reduce();
    redistribute();
    make_communicators();
    join_halves();
    write_and_read(argv[1]);

    long total = 0;
    MPI_Reduce(&sum, &total, 1, MPI_LONG, MPI_SUM, 0, WORLD);
    if (rank == 0)
        printf("sum %ld\n", total);
    MPI_Finalize();
    return 0;
}

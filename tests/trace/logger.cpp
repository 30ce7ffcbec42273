// An uncompressed log of MPI calls, for checking e2c's recorder. It shares no code with it, and is
// written from docs/trace-format.md: each rank writes $MPI_LOG_FOLDER/RANK in the form of
// `e2c trace show --flat`.
//
// It passes each call to the next library, so when it is preloaded ahead of the recorder both see
// the same run. It knows a request by the address of its variable, where the recorder goes by its
// value, and it has only the Fortran calls that wave.f90 makes.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <map>
#include <string>
#include <vector>

namespace
{

using std::string;

std::vector<string> lines;
int depth; // above 1 when a Fortran binding calls the C one

struct Entered {
    Entered()
    {
        depth++;
    }
    ~Entered()
    {
        depth--;
    }
};

// Text

string text(long long number)
{
    return std::to_string(number);
}
string field(const char *name, const string &value)
{
    return string(" ") + name + "=" + value;
}
string field(const char *name, long long number)
{
    return field(name, text(number));
}

template <typename Item> string list(const char *name, int count, Item item)
{
    string joined;
    for (int i = 0; i < count; i++)
        joined += (i ? "," : "") + item(i);
    return field(name, "[" + joined + "]");
}

string numbers(const char *name, int count, const int *items)
{
    return list(name, count, [&](int i) { return text(items[i]); });
}

string rank_text(int rank)
{
    return rank == MPI_ANY_SOURCE  ? "any"
           : rank == MPI_PROC_NULL ? "null"
           : rank == MPI_ROOT      ? "root"
                                   : text(rank);
}

string tag_text(int tag)
{
    return tag == MPI_ANY_TAG ? "any" : text(tag);
}

string size_text(MPI_Datatype type)
{
    int size = 0;
    PMPI_Type_size(type, &size);
    return text(size);
}

void log(const char *name, const string &fields = "")
{
    lines.push_back(string("MPI_") + name + fields);
}

// Handles

template <typename Key> struct Numbering {
    std::map<Key, int> live;

    string add(Key key)
    {
        int number = 0;
        auto has_it = [&](const auto &entry) { return entry.second == number; };
        while (std::any_of(live.begin(), live.end(), has_it))
            number++;
        return text(live[key] = number);
    }
    string find(Key key) const
    {
        return live.count(key) ? text(live.at(key)) : "-";
    }
};

Numbering<MPI_Comm> comms;
Numbering<MPI_File> files;
Numbering<MPI_Message> messages;
Numbering<const void *> requests;

string on(MPI_Comm comm)
{
    return field("comm", comms.find(comm));
}
string in(MPI_File file)
{
    return field("file", files.find(file));
}
string made(MPI_Comm comm)
{
    return field("new_comm", comm == MPI_COMM_NULL ? "-" : comms.add(comm));
}

bool is_inter(MPI_Comm comm)
{
    int flag = 0;
    PMPI_Comm_test_inter(comm, &flag);
    return flag;
}

int peers(MPI_Comm comm)
{
    int size = 0;
    (is_inter(comm) ? PMPI_Comm_remote_size : PMPI_Comm_size)(comm, &size);
    return size;
}

int rank_in(MPI_Comm comm)
{
    int rank = 0;
    PMPI_Comm_rank(comm, &rank);
    return rank;
}

string envelope(MPI_Comm comm, int peer, int tag)
{
    return on(comm) + field("peer", rank_text(peer)) + field("tag", tag_text(tag));
}

string data(int count, MPI_Datatype type, bool is_used = true, const string &side = "")
{
    return field((side + "count").c_str(), is_used ? text(count) : "-") +
           field((side + "size").c_str(), is_used ? size_text(type) : "-");
}

string blocks(MPI_Comm comm, const int *counts, MPI_Datatype type, bool is_used, const string &side)
{
    return numbers((side + "counts").c_str(), is_used ? peers(comm) : 0, counts) +
           field((side + "size").c_str(), is_used ? size_text(type) : "-");
}

string typed_blocks(MPI_Comm comm, const int *counts, const MPI_Datatype *types, bool is_used,
                    const string &side)
{
    int count = is_used ? peers(comm) : 0;
    return numbers((side + "counts").c_str(), count, counts) +
           list((side + "sizes").c_str(), count, [&](int i) { return size_text(types[i]); });
}

// Receives. What a non-blocking one matched is a mark in its line until it completes.

struct Match {
    string source = "-", tag = "-";
};

Match match(int source, int tag, const MPI_Status &status)
{
    return {rank_text(source == MPI_ANY_SOURCE ? status.MPI_SOURCE : source),
            tag_text(tag == MPI_ANY_TAG ? status.MPI_TAG : tag)};
}

string matched(const Match &found)
{
    return field("source", found.source) + field("matched_tag", found.tag);
}

struct Request {
    bool is_persistent = false, is_receive = false;
    int source = 0, tag = 0;
    long line = -1; // that awaits its match
};

std::map<const void *, Request> open_requests;

string opened(const void *address, Request request = {})
{
    open_requests[address] = request;
    return field("request", requests.add(address));
}

Match await_match(const void *address)
{
    open_requests[address].line = lines.size();
    return {"<source " + requests.find(address) + ">", "<tag " + requests.find(address) + ">"};
}

void replace(string &line, const string &mark, const string &value)
{
    line.replace(line.find(mark), mark.size(), value);
}

void forget(const void *address)
{
    open_requests.erase(address);
    requests.live.erase(address);
}

void complete(const void *address, const MPI_Status &status)
{
    if (!open_requests.count(address))
        return;
    Request &request = open_requests[address];
    if (request.line >= 0) {
        int was_cancelled = 0;
        PMPI_Test_cancelled(&status, &was_cancelled);
        Match found = was_cancelled ? Match() : match(request.source, request.tag, status);
        replace(lines[request.line], "<source " + requests.find(address) + ">", found.source);
        replace(lines[request.line], "<tag " + requests.find(address) + ">", found.tag);
        request.line = -1;
    }
    if (!request.is_persistent)
        forget(address);
}

template <typename Handle> string listed(int count, const Handle *array)
{
    return list("requests", count, [&](int i) { return requests.find(&array[i]); });
}

void log_irecv(MPI_Comm comm, int peer, int tag, int count, MPI_Datatype type, const void *address)
{
    string request = opened(address, {false, true, peer, tag});
    log("Irecv",
        envelope(comm, peer, tag) + data(count, type) + matched(await_match(address)) + request);
}

void log_start(const char *name, int count, const MPI_Request *array)
{
    std::vector<Match> found(count);
    for (int i = 0; i < count; i++)
        found[i] = open_requests[&array[i]].is_receive ? await_match(&array[i]) : Match();
    log(name, listed(count, array) + list("sources", count, [&](int i) {
                  return found[i].source;
              }) + list("matched_tags", count, [&](int i) { return found[i].tag; }));
}

template <typename Handle>
void log_all(const char *name, int count, const Handle *array, const MPI_Status *statuses,
             const int *flag = nullptr)
{
    log(name, listed(count, array) + (flag ? field("flag", *flag != 0) : ""));
    for (int i = 0; i < count && (!flag || *flag); i++)
        complete(&array[i], statuses[i]);
}

template <typename Handle>
void log_some(const char *name, int count, const Handle *array, int done, const int *indices,
              const MPI_Status *statuses, const string &flag = "")
{
    done = done == MPI_UNDEFINED ? 0 : done;
    log(name, listed(count, array) + flag + numbers("done", done, indices));
    for (int i = 0; i < done; i++)
        complete(&array[indices[i]], statuses[i]);
}

// Room for statuses that the program ignores.
MPI_Status *kept(MPI_Status *given, int count = 1)
{
    static std::vector<MPI_Status> room;
    room.resize(std::max<size_t>(room.size(), count + 1));
    return given == MPI_STATUS_IGNORE || given == MPI_STATUSES_IGNORE ? room.data() : given;
}

// Collectives with a root: is this rank the root, and is it one of those that the root serves?
bool is_root(int root, MPI_Comm comm)
{
    return is_inter(comm) ? root == MPI_ROOT : root == rank_in(comm);
}
bool is_leaf(int root)
{
    return root != MPI_ROOT && root != MPI_PROC_NULL;
}
string rooted(MPI_Comm comm, int root)
{
    return on(comm) + field("root", rank_text(root));
}

string members(MPI_Comm comm, MPI_Group group)
{
    MPI_Group whole;
    int size = 0;
    PMPI_Comm_group(comm, &whole);
    PMPI_Group_size(group, &size);
    string listing = list("group", size, [&](int i) {
        int rank = 0;
        PMPI_Group_translate_ranks(group, 1, &i, whole, &rank);
        return text(rank);
    });
    PMPI_Group_free(&whole);
    return listing;
}

string color_and_key(int color, int key)
{
    return field("color", color == MPI_UNDEFINED ? "-" : text(color)) + field("key", key);
}

string truths(const char *name, int count, const int *items)
{
    return list(name, count, [&](int i) { return text(items[i] != 0); });
}

int dimensions(MPI_Comm comm)
{
    int count = 0;
    PMPI_Cartdim_get(comm, &count);
    return count;
}

void log_init()
{
    comms.add(MPI_COMM_WORLD);
    comms.add(MPI_COMM_SELF);
    log("Init");
}

void log_comm_free(MPI_Comm comm)
{
    log("Comm_free", on(comm));
    comms.live.erase(comm);
}

void log_finalize()
{
    log("Finalize");
    string path = string(getenv("MPI_LOG_FOLDER")) + "/" + text(rank_in(MPI_COMM_WORLD));
    FILE *file = fopen(path.c_str(), "w");
    for (const string &line : lines)
        fprintf(file, "%s\n", line.c_str());
    fclose(file);
}

} // namespace

#define SPREAD(...) __VA_ARGS__

// Runs `before`, the next library's function, and then the rest.
#define AROUND(name, parameters, arguments, before, ...)                                           \
    extern "C" int MPI_##name parameters                                                           \
    {                                                                                              \
        static auto next = (decltype(&MPI_##name))dlsym(RTLD_NEXT, "MPI_" #name);                  \
        Entered entered;                                                                           \
        if (depth > 1)                                                                             \
            return next arguments;                                                                 \
        before;                                                                                    \
        int code = next arguments;                                                                 \
        __VA_ARGS__;                                                                               \
        return code;                                                                               \
    }
#define LOGGED(name, parameters, arguments, ...)                                                   \
    AROUND(name, parameters, arguments, , log(#name, __VA_ARGS__))
#define REQUESTED(name, parameters, arguments, ...)                                                \
    LOGGED(name, (SPREAD parameters, MPI_Request * r), (SPREAD arguments, r),                      \
           __VA_ARGS__ + opened(r))
#define BOTH(name, immediate, parameters, arguments, ...)                                          \
    LOGGED(name, parameters, arguments, __VA_ARGS__)                                               \
    REQUESTED(immediate, parameters, arguments, __VA_ARGS__)
#define WITH_STATUS(name, parameters, arguments, ...)                                              \
    AROUND(name, (SPREAD parameters, MPI_Status * s), (SPREAD arguments, s), s = kept(s),          \
           __VA_ARGS__)

#define OUT const void *b, int n, MPI_Datatype t
#define IN void *rb, int rn, MPI_Datatype rt
#define OUTS const void *b, const int *ns, const int *d, MPI_Datatype t
#define INS void *rb, const int *rns, const int *rd, MPI_Datatype rt
#define TO int peer, int tag, MPI_Comm c

AROUND(Init, (int *argc, char ***argv), (argc, argv), , log_init())
AROUND(Init_thread, (int *argc, char ***argv, int level, int *got), (argc, argv, level, got), ,
       log_init())
AROUND(Finalize, (), (), log_finalize())

#define SENDS(name, immediate)                                                                     \
    BOTH(name, immediate, (OUT, TO), (b, n, t, peer, tag, c), envelope(c, peer, tag) + data(n, t)) \
    LOGGED(name##_init, (OUT, TO, MPI_Request * r), (b, n, t, peer, tag, c, r),                    \
           envelope(c, peer, tag) + data(n, t) + opened(r, {true}))
SENDS(Send, Isend)
SENDS(Bsend, Ibsend)
SENDS(Ssend, Issend)
SENDS(Rsend, Irsend)

WITH_STATUS(Recv, (IN, TO), (rb, rn, rt, peer, tag, c),
            log("Recv", envelope(c, peer, tag) + data(rn, rt) + matched(match(peer, tag, *s))))
AROUND(Irecv, (IN, TO, MPI_Request *r), (rb, rn, rt, peer, tag, c, r), ,
       log_irecv(c, peer, tag, rn, rt, r))
LOGGED(Recv_init, (IN, TO, MPI_Request *r), (rb, rn, rt, peer, tag, c, r),
       envelope(c, peer, tag) + data(rn, rt) + opened(r, {true, true, peer, tag}))

#define FROM(peer, tag) field("recv_peer", rank_text(peer)) + field("recv_tag", tag_text(tag))
WITH_STATUS(Sendrecv, (OUT, int to, int sent_tag, IN, TO),
            (b, n, t, to, sent_tag, rb, rn, rt, peer, tag, c),
            log("Sendrecv", envelope(c, to, sent_tag) + data(n, t) + FROM(peer, tag) +
                                data(rn, rt, true, "recv_") + matched(match(peer, tag, *s))))
WITH_STATUS(Sendrecv_replace, (IN, int to, int sent_tag, TO),
            (rb, rn, rt, to, sent_tag, peer, tag, c),
            log("Sendrecv_replace", envelope(c, to, sent_tag) + data(rn, rt) + FROM(peer, tag) +
                                        matched(match(peer, tag, *s))))

#define FOUND envelope(c, peer, tag) + matched(match(peer, tag, *s))
#define PERHAPS_FOUND                                                                              \
    envelope(c, peer, tag) + field("flag", *f != 0) + matched(*f ? match(peer, tag, *s) : Match())
#define NEW_MESSAGE (*m == MPI_MESSAGE_NO_PROC ? "null" : messages.add(*m))
#define TAKE_MESSAGE                                                                               \
    string taken = field("message", *m == MPI_MESSAGE_NO_PROC ? "null" : messages.find(*m));       \
    messages.live.erase(*m)
WITH_STATUS(Probe, (TO), (peer, tag, c), log("Probe", FOUND))
WITH_STATUS(Iprobe, (TO, int *f), (peer, tag, c, f), log("Iprobe", PERHAPS_FOUND))
WITH_STATUS(Mprobe, (TO, MPI_Message *m), (peer, tag, c, m),
            log("Mprobe", FOUND + field("message", NEW_MESSAGE)))
WITH_STATUS(Improbe, (TO, int *f, MPI_Message *m), (peer, tag, c, f, m),
            log("Improbe", PERHAPS_FOUND + field("message", *f ? NEW_MESSAGE : "-")))
AROUND(Mrecv, (IN, MPI_Message *m, MPI_Status *s), (rb, rn, rt, m, s), TAKE_MESSAGE,
       log("Mrecv", taken + data(rn, rt)))
AROUND(Imrecv, (IN, MPI_Message *m, MPI_Request *r), (rb, rn, rt, m, r), TAKE_MESSAGE,
       log("Imrecv", taken + data(rn, rt) + opened(r)))
LOGGED(Buffer_attach, (void *b, int n), (b, n), field("count", n))
LOGGED(Buffer_detach, (void *b, int *n), (b, n), "")

#define ARRAY int n, MPI_Request *r
AROUND(Start, (MPI_Request * r), (r), , log_start("Start", 1, r))
AROUND(Startall, (ARRAY), (n, r), , log_start("Startall", n, r))
WITH_STATUS(Wait, (MPI_Request * r), (r), log_all("Wait", 1, r, s))
WITH_STATUS(Test, (MPI_Request * r, int *f), (r, f), log_all("Test", 1, r, s, f))
WITH_STATUS(Waitany, (ARRAY, int *i), (n, r, i),
            log_some("Waitany", n, r, *i != MPI_UNDEFINED, i, s))
WITH_STATUS(Testany, (ARRAY, int *i, int *f), (n, r, i, f),
            log_some("Testany", n, r, *f &&*i != MPI_UNDEFINED, i, s, field("flag", *f != 0)))
AROUND(Waitall, (ARRAY, MPI_Status *s), (n, r, s), s = kept(s, n), log_all("Waitall", n, r, s))
AROUND(Testall, (ARRAY, int *f, MPI_Status *s), (n, r, f, s), s = kept(s, n),
       log_all("Testall", n, r, s, f))
AROUND(Waitsome, (ARRAY, int *done, int *i, MPI_Status *s), (n, r, done, i, s), s = kept(s, n),
       log_some("Waitsome", n, r, *done, i, s))
AROUND(Testsome, (ARRAY, int *done, int *i, MPI_Status *s), (n, r, done, i, s), s = kept(s, n),
       log_some("Testsome", n, r, *done, i, s, field("flag", *done != 0)))
AROUND(Request_free, (MPI_Request * r), (r), , log("Request_free", listed(1, r)), forget(r))
LOGGED(Cancel, (MPI_Request * r), (r), listed(1, r))

static const MPI_Request *variable_holding(MPI_Request value)
{
    for (const auto &entry : open_requests) {
        if (*(const MPI_Request *)entry.first == value)
            return (const MPI_Request *)entry.first;
    }
    return nullptr;
}

LOGGED(Request_get_status, (MPI_Request r, int *f, MPI_Status *s), (r, f, s),
       listed(1, variable_holding(r)) + field("flag", *f != 0))

#define ROOT int root, MPI_Comm c
#define REDUCED const void *b, void *rb, int n, MPI_Datatype t, MPI_Op op
#define SENDS_OWN (b != MPI_IN_PLACE)
#define GETS_OWN (rb != MPI_IN_PLACE)
BOTH(Barrier, Ibarrier, (MPI_Comm c), (c), on(c))
BOTH(Bcast, Ibcast, (IN, ROOT), (rb, rn, rt, root, c),
     rooted(c, root) + data(rn, rt, root != MPI_PROC_NULL))
BOTH(Reduce, Ireduce, (REDUCED, ROOT), (b, rb, n, t, op, root, c),
     rooted(c, root) + data(n, t, root != MPI_PROC_NULL))
#define REDUCTION(name, immediate)                                                                 \
    BOTH(name, immediate, (REDUCED, MPI_Comm c), (b, rb, n, t, op, c), on(c) + data(n, t))
REDUCTION(Allreduce, Iallreduce)
REDUCTION(Scan, Iscan)
REDUCTION(Exscan, Iexscan)
REDUCTION(Reduce_scatter_block, Ireduce_scatter_block)
BOTH(Reduce_scatter, Ireduce_scatter,
     (const void *b, void *rb, const int *ns, MPI_Datatype t, MPI_Op op, MPI_Comm c),
     (b, rb, ns, t, op, c), on(c) + blocks(c, ns, t, true, ""))
BOTH(Gather, Igather, (OUT, IN, ROOT), (b, n, t, rb, rn, rt, root, c),
     rooted(c, root) + data(n, t, is_leaf(root) && SENDS_OWN) +
         data(rn, rt, is_root(root, c), "recv_"))
BOTH(Gatherv, Igatherv, (OUT, INS, ROOT), (b, n, t, rb, rns, rd, rt, root, c),
     rooted(c, root) + data(n, t, is_leaf(root) && SENDS_OWN) +
         blocks(c, rns, rt, is_root(root, c), "recv_"))
BOTH(Scatter, Iscatter, (OUT, IN, ROOT), (b, n, t, rb, rn, rt, root, c),
     rooted(c, root) + data(n, t, is_root(root, c)) +
         data(rn, rt, is_leaf(root) && GETS_OWN, "recv_"))
BOTH(Scatterv, Iscatterv, (OUTS, IN, ROOT), (b, ns, d, t, rb, rn, rt, root, c),
     rooted(c, root) + blocks(c, ns, t, is_root(root, c), "") +
         data(rn, rt, is_leaf(root) && GETS_OWN, "recv_"))
BOTH(Allgather, Iallgather, (OUT, IN, MPI_Comm c), (b, n, t, rb, rn, rt, c),
     on(c) + data(n, t, SENDS_OWN) + data(rn, rt, true, "recv_"))
BOTH(Alltoall, Ialltoall, (OUT, IN, MPI_Comm c), (b, n, t, rb, rn, rt, c),
     on(c) + data(n, t, SENDS_OWN) + data(rn, rt, true, "recv_"))
BOTH(Allgatherv, Iallgatherv, (OUT, INS, MPI_Comm c), (b, n, t, rb, rns, rd, rt, c),
     on(c) + data(n, t, SENDS_OWN) + blocks(c, rns, rt, true, "recv_"))
BOTH(Alltoallv, Ialltoallv, (OUTS, INS, MPI_Comm c), (b, ns, d, t, rb, rns, rd, rt, c),
     on(c) + blocks(c, ns, t, SENDS_OWN, "") + blocks(c, rns, rt, true, "recv_"))
BOTH(Alltoallw, Ialltoallw,
     (const void *b, const int *ns, const int *d, const MPI_Datatype *ts, void *rb, const int *rns,
      const int *rd, const MPI_Datatype *rts, MPI_Comm c),
     (b, ns, d, ts, rb, rns, rd, rts, c),
     on(c) + typed_blocks(c, ns, ts, SENDS_OWN, "") + typed_blocks(c, rns, rts, true, "recv_"))

#define MAKER(name, parameters, arguments, ...)                                                    \
    LOGGED(name, (SPREAD parameters, MPI_Comm * out), (SPREAD arguments, out),                     \
           on(c) + __VA_ARGS__ + made(*out))
MAKER(Comm_dup, (MPI_Comm c), (c), "")
MAKER(Comm_dup_with_info, (MPI_Comm c, MPI_Info info), (c, info), "")
REQUESTED(Comm_idup, (MPI_Comm c, MPI_Comm *out), (c, out), on(c) + made(*out))
MAKER(Comm_split, (MPI_Comm c, int color, int key), (c, color, key), color_and_key(color, key))
MAKER(Comm_split_type, (MPI_Comm c, int type, int key, MPI_Info info), (c, type, key, info),
      color_and_key(type == MPI_UNDEFINED ? type : type != MPI_COMM_TYPE_SHARED, key))
MAKER(Comm_create, (MPI_Comm c, MPI_Group g), (c, g), members(c, g))
MAKER(Comm_create_group, (MPI_Comm c, MPI_Group g, int tag), (c, g, tag),
      field("tag", tag) + members(c, g))
MAKER(Cart_create, (MPI_Comm c, int n, const int *dims, const int *periods, int reorder),
      (c, n, dims, periods, reorder),
      numbers("dims", n, dims) + truths("periods", n, periods) + field("mode", reorder != 0))
MAKER(Cart_sub, (MPI_Comm c, const int *keep), (c, keep), truths("dims", dimensions(c), keep))
MAKER(Graph_create, (MPI_Comm c, int n, const int *ends, const int *edges, int reorder),
      (c, n, ends, edges, reorder), "")
MAKER(Dist_graph_create,
      (MPI_Comm c, int n, const int *from, const int *degrees, const int *to, const int *weights,
       MPI_Info info, int reorder),
      (c, n, from, degrees, to, weights, info, reorder), "")
MAKER(Dist_graph_create_adjacent,
      (MPI_Comm c, int n, const int *from, const int *w, int m, const int *to, const int *v,
       MPI_Info info, int reorder),
      (c, n, from, w, m, to, v, info, reorder), "")
MAKER(Intercomm_create, (MPI_Comm c, int leader, MPI_Comm bridge, int peer, int tag),
      (c, leader, bridge, peer, tag),
      field("root", leader) + field("peer_comm", leader == rank_in(c) ? comms.find(bridge) : "-") +
          field("peer", leader == rank_in(c) ? text(peer) : "-") + field("tag", tag))
MAKER(Intercomm_merge, (MPI_Comm c, int high), (c, high), field("mode", high != 0))
AROUND(Comm_free, (MPI_Comm * c), (c), log_comm_free(*c))

LOGGED(File_open, (MPI_Comm c, const char *path, int mode, MPI_Info info, MPI_File *f),
       (c, path, mode, info, f), on(c) + field("mode", mode) + field("file", files.add(*f)))
AROUND(File_close, (MPI_File * f), (f), (log("File_close", in(*f)), files.live.erase(*f)))
LOGGED(File_sync, (MPI_File f), (f), in(f))
LOGGED(File_seek, (MPI_File f, MPI_Offset at, int whence), (f, at, whence),
       in(f) + field("offset", at) +
           field("mode", whence == MPI_SEEK_SET   ? 0
                         : whence == MPI_SEEK_CUR ? 1
                                                  : 2))
LOGGED(File_set_view,
       (MPI_File f, MPI_Offset at, MPI_Datatype t, MPI_Datatype view, const char *form,
        MPI_Info info),
       (f, at, t, view, form, info), in(f) + field("offset", at) + field("size", size_text(t)))

#define HERE(Buffer) (MPI_File f, Buffer b, int n, MPI_Datatype t), (f, b, n, t), in(f) + data(n, t)
#define AT(Buffer)                                                                                 \
    (MPI_File f, MPI_Offset at, Buffer b, int n, MPI_Datatype t), (f, at, b, n, t),                \
        in(f) + field("offset", at) + data(n, t)
#define BLOCKING(name, parameters, arguments, fields)                                              \
    LOGGED(name, (SPREAD parameters, MPI_Status * s), (SPREAD arguments, s), fields)
#define APPLY(macro, ...) macro(__VA_ARGS__)
#define TRANSFER(name, shape)                                                                      \
    APPLY(BLOCKING, File_##name, shape) APPLY(REQUESTED, File_i##name, shape)
#define SPLIT(name, Buffer, shape)                                                                 \
    APPLY(LOGGED, File_##name##_begin, shape)                                                      \
    BLOCKING(File_##name##_end, (MPI_File f, Buffer b), (f, b), in(f))
#define TRANSFERS(verb, Buffer)                                                                    \
    TRANSFER(verb, HERE(Buffer))                                                                   \
    TRANSFER(verb##_all, HERE(Buffer))                                                             \
    TRANSFER(verb##_shared, HERE(Buffer))                                                          \
    TRANSFER(verb##_at, AT(Buffer))                                                                \
    TRANSFER(verb##_at_all, AT(Buffer))                                                            \
    APPLY(BLOCKING, File_##verb##_ordered, HERE(Buffer))                                           \
    SPLIT(verb##_all, Buffer, HERE(Buffer))                                                        \
    SPLIT(verb##_at_all, Buffer, AT(Buffer))                                                       \
    SPLIT(verb##_ordered, Buffer, HERE(Buffer))
TRANSFERS(read, void *)
TRANSFERS(write, const void *)

// Fortran. Every argument is the address of an integer, or is treated as one.

#define FORTRAN(name, parameters, arguments, before, ...)                                          \
    extern "C" void mpi_##name##_(SPREAD parameters)                                               \
    {                                                                                              \
        static auto next = (decltype(&mpi_##name##_))dlsym(RTLD_NEXT, "mpi_" #name "_");           \
        Entered entered;                                                                           \
        before;                                                                                    \
        next arguments;                                                                            \
        __VA_ARGS__;                                                                               \
    }

using F = MPI_Fint *;

static MPI_Comm comm(F handle)
{
    return PMPI_Comm_f2c(*handle);
}
static MPI_Datatype type(F handle)
{
    return PMPI_Type_f2c(*handle);
}

enum { STATUS_INTEGERS = sizeof(MPI_Status) / sizeof(MPI_Fint) };

static std::vector<MPI_Status> from_fortran(int count, F statuses)
{
    std::vector<MPI_Status> converted(count);
    for (int i = 0; i < count; i++)
        PMPI_Status_f2c(statuses + i * STATUS_INTEGERS, &converted[i]);
    return converted;
}

FORTRAN(init, (F e), (e), , log_init())
FORTRAN(finalize, (F e), (e), log_finalize())
FORTRAN(barrier, (F c, F e), (c, e), , log("Barrier", on(comm(c))))
FORTRAN(bcast, (F b, F n, F t, F root, F c, F e), (b, n, t, root, c, e), ,
        log("Bcast", rooted(comm(c), *root) + data(*n, type(t))))
FORTRAN(allreduce, (F b, F rb, F n, F t, F op, F c, F e), (b, rb, n, t, op, c, e), ,
        log("Allreduce", on(comm(c)) + data(*n, type(t))))
FORTRAN(isend, (F b, F n, F t, F peer, F tag, F c, F r, F e), (b, n, t, peer, tag, c, r, e), ,
        log("Isend", envelope(comm(c), *peer, *tag) + data(*n, type(t)) + opened(r)))
FORTRAN(irecv, (F b, F n, F t, F peer, F tag, F c, F r, F e), (b, n, t, peer, tag, c, r, e), ,
        log_irecv(comm(c), *peer, *tag, *n, type(t), r))
// wave.f90 ignores these statuses, and the wildcards need them.
FORTRAN(waitall, (F n, F r, F, F e), (n, r, s.data(), e),
        std::vector<MPI_Fint> s(*n *STATUS_INTEGERS),
        log_all("Waitall", *n, r, from_fortran(*n, s.data()).data()))
FORTRAN(waitany, (F n, F r, F i, F s, F e), (n, r, i, s, e), , int index = *i - 1;
        log_some("Waitany", *n, r, 1, &index, from_fortran(1, s).data()))
FORTRAN(sendrecv_replace, (F b, F n, F t, F to, F sent_tag, F peer, F tag, F c, F s, F e),
        (b, n, t, to, sent_tag, peer, tag, c, s, e), ,
        log("Sendrecv_replace", envelope(comm(c), *to, *sent_tag) + data(*n, type(t)) +
                                    FROM(*peer, *tag) + matched({text(*peer), text(*tag)})))
FORTRAN(cart_create, (F c, F n, F dims, F periods, F reorder, F out, F e),
        (c, n, dims, periods, reorder, out, e), ,
        log("Cart_create", on(comm(c)) + numbers("dims", *n, dims) +
                               truths("periods", *n, periods) + field("mode", *reorder != 0) +
                               made(comm(out))))
FORTRAN(comm_split, (F c, F color, F key, F out, F e), (c, color, key, out, e), ,
        log("Comm_split", on(comm(c)) + color_and_key(*color, *key) + made(comm(out))))
FORTRAN(comm_free, (F c, F e), (c, e), log_comm_free(comm(c)))

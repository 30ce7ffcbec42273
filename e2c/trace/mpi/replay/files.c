/* MPI file calls, on scratch files. Each node has its own copy of a file unless the scratch
 * directory is shared. A file is extended before it is read, so that reads transfer their bytes. */
#include "pin.h"

#include "e2c/base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

/* A file is named by its first rank and that rank's number for it. Files that are open together
 * thus differ, and 1,000 successive checkpoints reuse one file. */
static int open_file(void)
{
    MPI_Comm comm = decode_comm(FIELD(COMM));
    struct replay_file *file = SLOT(replay.files, replay.file_count, FIELD(FILE));
    int name[] = {replay.rank, (int)FIELD(FILE)};
    int code = PMPI_Bcast(name, ARRAY_LEN(name), MPI_INT, 0, comm);
    if (code != MPI_SUCCESS)
        return code;
    double start = clock_now();
    const char *path = scratch_get_path(name[0], name[1]);
    *file = (struct replay_file){.fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600), .unit = 1};
    if (file->fd < 0)
        replay_abort("cannot create %s: %s", path, strerror(errno));
    PMPI_Comm_size(comm, &file->ranks);
    pace_add_overrun(start);
    return ISSUE(File_open, comm, path, (int)FIELD(MODE), MPI_INFO_NULL, &file->handle);
}

int PMPI_File_open(MPI_Comm comm, const char *path, int mode, MPI_Info info, MPI_File *file)
{
    if (!IS_ISSUED(File_open))
        return REAL(File_open)(comm, path, mode, info, file);
    mode &= ~(MPI_MODE_EXCL | MPI_MODE_DELETE_ON_CLOSE);
    if (replay.shares_scratch)
        return REAL(File_open)(comm, path, mode, info, file);
    /* Open MPI hangs if the ranks that open a file together do not see the same one. */
    MPI_Comm node = MPI_COMM_NULL;
    int code = REAL(Comm_split_type)(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    if (code != MPI_SUCCESS)
        return code;
    code = REAL(File_open)(node, path, mode, info, file);
    PMPI_Comm_free(&node);
    return code;
}

/* Unlike ftruncate, this never undoes what another rank has just added. */
static void extend_file(const struct replay_file *file, int64_t position, int64_t bytes)
{
    double start = clock_now();
    int64_t end = file->displacement + position * file->unit + bytes;
    struct stat status;
    if (fstat(file->fd, &status) == 0 && status.st_size < end) {
        int code = posix_fallocate(file->fd, end - 1, 1);
        if (code != 0)
            replay_abort("cannot extend a scratch file: %s", strerror(code));
    }
    pace_add_overrun(start);
}

static void prepare_to_read(const struct replay_file *file)
{
    int64_t bytes = FIELD(COUNT) * FIELD(SIZE);
    MPI_Offset position = 0;
    switch (replay.call->kind) {
    case CALL_FILE_READ_SHARED:
    case CALL_FILE_IREAD_SHARED:
    case CALL_FILE_READ_ORDERED:
    case CALL_FILE_READ_ORDERED_BEGIN:
        PMPI_File_get_position_shared(file->handle, &position);
        bytes *= file->ranks;
        break;
    default:
        if (trace_kind_has(replay.call->kind, TRACE_OFFSET))
            position = FIELD(OFFSET);
        else
            PMPI_File_get_position(file->handle, &position);
    }
    extend_file(file, position, bytes);
}

/* The same fourteen calls exist for reading and for writing. */
#define TRANSFERS(ID, name, file, data)                                                            \
    case CALL_FILE_##ID:                                                                           \
        return MPI_File_##name(file, DATA(data), MPI_STATUS_IGNORE);                               \
    case CALL_FILE_##ID##_ALL:                                                                     \
        return MPI_File_##name##_all(file, DATA(data), MPI_STATUS_IGNORE);                         \
    case CALL_FILE_##ID##_SHARED:                                                                  \
        return MPI_File_##name##_shared(file, DATA(data), MPI_STATUS_IGNORE);                      \
    case CALL_FILE_##ID##_ORDERED:                                                                 \
        return MPI_File_##name##_ordered(file, DATA(data), MPI_STATUS_IGNORE);                     \
    case CALL_FILE_##ID##_AT:                                                                      \
        return MPI_File_##name##_at(file, FIELD(OFFSET), DATA(data), MPI_STATUS_IGNORE);           \
    case CALL_FILE_##ID##_AT_ALL:                                                                  \
        return MPI_File_##name##_at_all(file, FIELD(OFFSET), DATA(data), MPI_STATUS_IGNORE);       \
    case CALL_FILE_I##ID:                                                                          \
        return MPI_File_i##name(file, DATA(data), &create_request()->handle);                      \
    case CALL_FILE_I##ID##_ALL:                                                                    \
        return MPI_File_i##name##_all(file, DATA(data), &create_request()->handle);                \
    case CALL_FILE_I##ID##_SHARED:                                                                 \
        return MPI_File_i##name##_shared(file, DATA(data), &create_request()->handle);             \
    case CALL_FILE_I##ID##_AT:                                                                     \
        return MPI_File_i##name##_at(file, FIELD(OFFSET), DATA(data), &create_request()->handle);  \
    case CALL_FILE_I##ID##_AT_ALL:                                                                 \
        return MPI_File_i##name##_at_all(file, FIELD(OFFSET), DATA(data),                          \
                                         &create_request()->handle);                               \
    case CALL_FILE_##ID##_ALL_BEGIN:                                                               \
        return MPI_File_##name##_all_begin(file, DATA(data));                                      \
    case CALL_FILE_##ID##_AT_ALL_BEGIN:                                                            \
        return MPI_File_##name##_at_all_begin(file, FIELD(OFFSET), DATA(data));                    \
    case CALL_FILE_##ID##_ORDERED_BEGIN:                                                           \
        return MPI_File_##name##_ordered_begin(file, DATA(data))

static int issue_transfer(struct replay_file *file)
{
    bool is_read = replay.call->kind < CALL_FILE_WRITE;
    if (is_read)
        prepare_to_read(file);
    struct message_data data =
        (is_read ? get_receive_data : get_send_data)(FIELD(COUNT), FIELD(SIZE));
    file->buffer = data.buffer;
    switch (replay.call->kind) {
        TRANSFERS(READ, read, file->handle, data);
        TRANSFERS(WRITE, write, file->handle, data);
    default:
        return CALL_NOT_HANDLED;
    }
}

static int issue_seek(const struct replay_file *file)
{
    int whence = FIELD(MODE) == 0 ? MPI_SEEK_SET : FIELD(MODE) == 1 ? MPI_SEEK_CUR : MPI_SEEK_END;
    if (whence == MPI_SEEK_END)
        extend_file(file, -FIELD(OFFSET), 0);
    return MPI_File_seek(file->handle, FIELD(OFFSET), whence);
}

static int set_view(struct replay_file *file)
{
    file->displacement = FIELD(OFFSET) > 0 ? FIELD(OFFSET) : 0;
    file->unit = FIELD(SIZE);
    MPI_Datatype unit = decode_type(file->unit);
    return MPI_File_set_view(file->handle, FIELD(OFFSET), unit, unit, "native", MPI_INFO_NULL);
}

static int issue_on_file(struct replay_file *file)
{
    switch (replay.call->kind) {
    case CALL_FILE_CLOSE:
        close_fd(&file->fd);
        return MPI_File_close(&file->handle);
    case CALL_FILE_SYNC:
        return MPI_File_sync(file->handle);
    case CALL_FILE_SEEK:
        return issue_seek(file);
    case CALL_FILE_SET_VIEW:
        return set_view(file);
    case CALL_FILE_READ_ALL_END:
        return MPI_File_read_all_end(file->handle, file->buffer, MPI_STATUS_IGNORE);
    case CALL_FILE_READ_AT_ALL_END:
        return MPI_File_read_at_all_end(file->handle, file->buffer, MPI_STATUS_IGNORE);
    case CALL_FILE_READ_ORDERED_END:
        return MPI_File_read_ordered_end(file->handle, file->buffer, MPI_STATUS_IGNORE);
    case CALL_FILE_WRITE_ALL_END:
        return MPI_File_write_all_end(file->handle, file->buffer, MPI_STATUS_IGNORE);
    case CALL_FILE_WRITE_AT_ALL_END:
        return MPI_File_write_at_all_end(file->handle, file->buffer, MPI_STATUS_IGNORE);
    case CALL_FILE_WRITE_ORDERED_END:
        return MPI_File_write_ordered_end(file->handle, file->buffer, MPI_STATUS_IGNORE);
    default:
        return issue_transfer(file);
    }
}

int issue_file(void)
{
    if (!trace_kind_has(replay.call->kind, TRACE_FILE))
        return CALL_NOT_HANDLED;
    return replay.call->kind == CALL_FILE_OPEN ? open_file()
                                               : issue_on_file(&replay.files[FIELD(FILE)]);
}

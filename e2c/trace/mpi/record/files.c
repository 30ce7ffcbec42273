#include "recorder.h"

static void set_file(MPI_File file)
{
    set_field(TRACE_FILE, handles_find(&recorder.files, KEY(file)));
}

static void set_transfer(MPI_File file, MPI_Offset offset, int count, MPI_Datatype type)
{
    set_file(file);
    set_field(TRACE_OFFSET, offset);
    set_data(true, count, type);
}

/* clang-format off */
#define HERE(Data) (MPI_File file, Data *data, int count, MPI_Datatype type), \
    (file, data, count, type), set_transfer(file, 0, count, type)
#define AT(Data) (MPI_File file, MPI_Offset offset, Data *data, int count, MPI_Datatype type), \
    (file, offset, data, count, type), set_transfer(file, offset, count, type)

#define BLOCKING(ID, name, parameters, arguments, fields) \
    WRAP(FILE_##ID, File_##name, (UNPACK parameters, MPI_Status *status), \
         (UNPACK arguments, status), fields)
#define BOTH(ID, name, ...) \
    BLOCKING(ID, name, __VA_ARGS__) WRAP_STARTING(FILE_I##ID, File_i##name, false, __VA_ARGS__)
#define SPLIT(ID, name, Data, ...) \
    WRAP(FILE_##ID##_BEGIN, File_##name##_begin, __VA_ARGS__) \
    WRAP(FILE_##ID##_END, File_##name##_end, (MPI_File file, Data *data, MPI_Status *status), \
         (file, data, status), set_file(file))
#define ORDERED(ID, name, Data, ...) \
    BLOCKING(ID, name, __VA_ARGS__) SPLIT(ID, name, Data, __VA_ARGS__)

#define TRANSFERS(ID, name, Data) \
    BOTH(ID, name, HERE(Data)) \
    BOTH(ID##_ALL, name##_all, HERE(Data)) \
    BOTH(ID##_SHARED, name##_shared, HERE(Data)) \
    BOTH(ID##_AT, name##_at, AT(Data)) \
    BOTH(ID##_AT_ALL, name##_at_all, AT(Data)) \
    SPLIT(ID##_ALL, name##_all, Data, HERE(Data)) \
    SPLIT(ID##_AT_ALL, name##_at_all, Data, AT(Data)) \
    ORDERED(ID##_ORDERED, name##_ordered, Data, HERE(Data))

TRANSFERS(READ, read, void)
TRANSFERS(WRITE, write, const void)

WRAP(FILE_OPEN, File_open,
     (MPI_Comm comm, const char *path, int mode, MPI_Info info, MPI_File *file),
     (comm, path, mode, info, file),
     set_field(TRACE_COMM, get_comm_number(comm)); set_field(TRACE_MODE, mode);
     set_field(TRACE_FILE, handles_add(&recorder.files, KEY(*file))))

WRAP_WITH(FILE_CLOSE, File_close, (MPI_File *file), (file),
          int64_t number = file ? get_number_before_call(&recorder.files, KEY(*file)) : TRACE_NONE,
          set_field(TRACE_FILE, number); handles_release(&recorder.files, number))

WRAP(FILE_SYNC, File_sync, (MPI_File file), (file), set_file(file))

WRAP(FILE_SEEK, File_seek, (MPI_File file, MPI_Offset offset, int whence), (file, offset, whence),
     set_file(file); set_field(TRACE_OFFSET, offset);
     set_field(TRACE_MODE, whence == MPI_SEEK_SET ? 0 : whence == MPI_SEEK_CUR ? 1 : 2))

WRAP(FILE_SET_VIEW, File_set_view,
     (MPI_File file, MPI_Offset offset, MPI_Datatype element, MPI_Datatype layout,
      const char *representation, MPI_Info info),
     (file, offset, element, layout, representation, info),
     set_transfer(file, offset, 0, element))

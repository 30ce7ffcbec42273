/* Text shared by the terminal and HTML views. */
#include "fields.h"

#include "e2c/trace/show.h"

#include <inttypes.h>

char *format_duration(double seconds)
{
    if (seconds >= 999.5)
        return xasprintf("%.0f s", seconds);
    if (seconds >= 0.9995)
        return xasprintf("%.3g s", seconds);
    if (seconds >= 0.9995e-3)
        return xasprintf("%.3g ms", seconds * 1e3);
    return xasprintf("%.3g us", seconds * 1e6);
}

char *trace_format_headline(const struct trace_info *info)
{
    autofree char *elapsed = format_duration(info->seconds);
    return xasprintf("%s on %d rank%s for %s under %s, in %zu bytes", info->program, info->ranks,
                     info->ranks == 1 ? "" : "s", elapsed, info->library, info->file_bytes);
}

char *trace_format_mpi_time(const struct trace_info *info)
{
    return xasprintf("Time in MPI: %.1f %% (from %.1f %% to %.1f %% by rank)",
                     100 * info->mpi_fraction, 100 * info->min_mpi_fraction,
                     100 * info->max_mpi_fraction);
}

struct value *trace_list_caveats(const struct trace_info *info)
{
    struct value *caveats = value_list();
    autobuffer struct buffer names = {0};
    for (size_t i = 0; i < info->omission_count; i++)
        buffer_printf(&names, "%s%" PRIu64 " %s", i ? ", " : "", info->omissions[i].count,
                      info->omissions[i].name);
    if (info->omission_count > 0)
        list_add(caveats, value_printf("calls made but not recorded: %s", names.data));
    if (info->is_threaded)
        list_add(caveats, value_string("several threads called MPI: each rank's calls are in the "
                                       "order they returned, which one thread may not be able to "
                                       "repeat"));
    return caveats;
}

static struct value *create_row(const char *name, const struct kind_totals *kind)
{
    autofree char *time = format_duration(kind->seconds);
    return LIST(value_string(name), value_printf("%" PRIu64, kind->calls),
                value_printf("%.0f", kind->bytes), value_string(time));
}

struct value *trace_totals_create_table(const struct trace_totals *totals)
{
    struct value *rows =
        LIST(value_strings((const char *[]){"Call", "Calls", "Bytes", "Time inside", nullptr}));
    for (size_t i = 0; i < TRACE_KIND_LIMIT; i++) {
        if (totals->kinds[i].calls > 0)
            list_add(rows, create_row(trace_signatures[i].name, &totals->kinds[i]));
    }
    list_add(rows, create_row("Total", &totals->all));
    return rows;
}

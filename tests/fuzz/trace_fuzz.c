/* Any bytes as a trace. Hardly any would pass the checksum, so those that do not start like a file
 * are taken as its contents and sealed first: two bytes for the length of the times, the times, and
 * the structure. Whatever opens is walked and shown. */
#include "../../e2c/trace/format.h"

#include "e2c/trace/show.h"

#include <string.h>

enum { MAX_CALLS = 400, MAX_ITEMS = 20000, FEW_RANKS = 16 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* False if the rank is too long to walk to its end: a few bytes can hold years of calls. */
static bool walk_rank(const struct trace *trace, int rank)
{
    autoerror struct error err = {0};
    scoped(trace_cursor) struct trace_cursor *cursor = trace_cursor_create(trace, rank, &err);
    autobuffer struct buffer lines = {0};
    size_t items = 0;
    for (int i = 0; i < MAX_CALLS; i++) {
        const struct trace_call *call = nullptr;
        int result = cursor ? trace_cursor_next(cursor, &call, &err) : -1;
        if (result < 0 && !err.message)
            abort();
        if (result <= 0)
            return true;
        for (const uint8_t *field = trace_signatures[call->kind].fields; *field; field++)
            items += *field >= TRACE_FIRST_LIST ? call->list[*field].length : 0;
        if (items > MAX_ITEMS)
            return false;
        if (rank == 0)
            trace_add_call(&lines, call);
        if (!(trace_cursor_get_time(cursor)->compute >= 0))
            abort();
    }
    return false;
}

static void explore(const struct trace *trace)
{
    autoerror struct error err = {0};
    autobuffer struct buffer text = {0};
    int ranks = trace_get_info(trace)->ranks;
    bool is_short = ranks <= FEW_RANKS;
    for (int rank = ranks - 1; rank >= 0 && rank >= ranks - FEW_RANKS; rank--)
        is_short &= walk_rank(trace, rank);
    if (!is_short)
        return;
    (void)trace_add_structure(&text, trace, ALL_RANKS, &err);
    scoped(trace_totals) struct trace_totals *totals = trace_totals_create(trace, ALL_RANKS, &err);
    if (totals)
        trace_add_html(&text, trace_get_info(trace), totals);
}

static void seal(struct input in, struct buffer *file)
{
    autoerror struct error err = {0};
    autobuffer struct buffer times = {0};
    autobuffer struct buffer structure = {0};
    size_t length = get_fixed(&in, 2);
    length = length < input_get_remaining(&in) ? length : input_get_remaining(&in);
    buffer_add(&times, in.cursor, length);
    buffer_add(&structure, in.cursor + length, input_get_remaining(&in) - length);
    if (container_write(&structure, &times, 1, file, &err) < 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    autobuffer struct buffer file = {0};
    if (size >= 3 && memcmp(data, "E2C", 3) == 0)
        buffer_add(&file, data, size);
    else
        seal(input_create(data, size), &file);
    autoerror struct error err = {0};
    scoped(trace) struct trace *trace = trace_parse(file.data, file.length, &err);
    if (trace)
        explore(trace);
    else if (!err.message)
        abort();
    return 0;
}

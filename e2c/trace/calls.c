#include "e2c/trace/calls.h"

#include <inttypes.h>
#include <string.h>

#define SIGNATURE(ID, Name, name, ...) {"MPI_" #Name, {__VA_ARGS__}},
const struct trace_signature trace_signatures[TRACE_KIND_LIMIT] = {TRACE_CALLS(SIGNATURE)};

#define FIELD_NAME(ID, name) #name,
const char *const trace_field_names[TRACE_FIELD_LIMIT] = {"", TRACE_SCALARS(FIELD_NAME)
                                                                  TRACE_LISTS(FIELD_NAME)};

bool trace_kind_has(enum trace_kind kind, enum trace_field field)
{
    return memchr(trace_signatures[kind].fields, (int)field, TRACE_MAX_FIELDS) != nullptr;
}

void trace_add_value(struct buffer *out, enum trace_field field, int64_t value)
{
    static const char *const words[] = {"-", "any", "null", "root", "unknown"};
    if (value < 0 && value >= TRACE_UNKNOWN && field != TRACE_KEY && field != TRACE_OFFSET)
        buffer_add_text(out, words[-value - 1]);
    else
        buffer_printf(out, "%" PRId64, value);
}

static void add_list(struct buffer *out, enum trace_field field, struct trace_list list)
{
    buffer_add_char(out, '[');
    for (size_t i = 0; i < list.length; i++) {
        if (i > 0)
            buffer_add_char(out, ',');
        trace_add_value(out, field, list.items[i]);
    }
    buffer_add_char(out, ']');
}

void trace_add_call(struct buffer *out, const struct trace_call *call)
{
    const struct trace_signature *signature = &trace_signatures[call->kind];
    buffer_add_text(out, signature->name);
    for (const uint8_t *field = signature->fields; *field; field++) {
        if (*field == TRACE_MEMBERS)
            continue;
        buffer_add_char(out, ' ');
        buffer_add_text(out, trace_field_names[*field]);
        buffer_add_char(out, '=');
        if (*field < TRACE_FIRST_LIST)
            trace_add_value(out, *field, call->value[*field]);
        else
            add_list(out, *field, call->list[*field]);
    }
}

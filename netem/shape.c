#include "e2c/netem/shape.h"

#include "e2c/base/units.h"

#include <math.h>
#include <string.h>

enum field_type { FIELD_COUNT, FIELD_PERCENT, FIELD_GROUP, FIELD_FLAG };

#define FIELD(bit, member, type)                                                                   \
    {bit, #member, type, offsetof(struct shape, member), sizeof(((struct shape *)0)->member)}

static const struct shape_member {
    enum shape_field bit;
    const char *name;
    enum field_type type;
    size_t offset;
    size_t size;
} members[] = {
    FIELD(SHAPE_DELAY, delay_us, FIELD_COUNT),
    FIELD(SHAPE_JITTER, jitter_us, FIELD_COUNT),
    FIELD(SHAPE_RATE, rate_bps, FIELD_COUNT),
    FIELD(SHAPE_LOSS, loss_percent, FIELD_PERCENT),
    FIELD(SHAPE_DUPLICATE, duplicate_percent, FIELD_PERCENT),
    FIELD(SHAPE_CORRUPT, corrupt_percent, FIELD_PERCENT),
    FIELD(SHAPE_REORDER, reorder_percent, FIELD_PERCENT),
    FIELD(SHAPE_QUEUE, queue_packets, FIELD_COUNT),
    FIELD(SHAPE_RATE_SCOPE, rate_group, FIELD_GROUP),
    FIELD(SHAPE_COMPENSATE, compensate, FIELD_FLAG),
};

#define MEMBERS_EACH(member)                                                                       \
    for (const struct shape_member *member = members; member < members + ARRAY_LEN(members);       \
         member++)

void shape_merge(struct shape *shape, const struct shape *overrides)
{
    MEMBERS_EACH(member)
    {
        if (overrides->set_fields & member->bit)
            memcpy((char *)shape + member->offset, (const char *)overrides + member->offset,
                   member->size);
    }
    shape->set_fields |= overrides->set_fields;
}

bool shape_equal(const struct shape *a, const struct shape *b)
{
    MEMBERS_EACH(member)
    {
        if (memcmp((const char *)a + member->offset, (const char *)b + member->offset,
                   member->size) != 0)
            return false;
    }
    return a->set_fields == b->set_fields;
}

bool shape_constrains(const struct shape *shape)
{
    return shape->delay_us || shape->jitter_us || shape->rate_bps || shape->loss_percent > 0 ||
           shape->duplicate_percent > 0 || shape->corrupt_percent > 0;
}

static struct value *member_to_value(const struct shape_member *member, const void *field)
{
    switch (member->type) {
    case FIELD_COUNT:
        return value_int((int64_t)(*(const uint64_t *)field));
    case FIELD_PERCENT:
        return value_float(*(const double *)field);
    case FIELD_GROUP:
        return value_int(*(const unsigned *)field);
    default:
        return value_bool(*(const bool *)field);
    }
}

static void member_from_value(const struct shape_member *member, void *field,
                              const struct value *value)
{
    switch (member->type) {
    case FIELD_COUNT:
        *(uint64_t *)field = (uint64_t)value_as_int(value, 0);
        break;
    case FIELD_PERCENT:
        *(double *)field = value_as_float(value, 0);
        break;
    case FIELD_GROUP:
        *(unsigned *)field = (unsigned)value_as_int(value, 0);
        break;
    default:
        *(bool *)field = value_as_bool(value, false);
    }
}

double shape_get_delay_tolerance_s(const struct shape *shape, double delay_s)
{
    return fmax(MIN_DELAY_TOLERANCE_S, 0.02 * delay_s) + (double)shape->jitter_us / 1e6 / 3;
}

struct value *shape_to_value(const struct shape *shape)
{
    struct value *map = value_map();
    MEMBERS_EACH(member)
    {
        if (shape->set_fields & member->bit)
            map_set(map, member->name,
                    member_to_value(member, (const char *)shape + member->offset));
    }
    return map;
}

struct shape shape_from_value(const struct value *map)
{
    struct shape shape = {0};
    MEMBERS_EACH(member)
    {
        const struct value *value = map_get(map, member->name);
        if (!value)
            continue;
        shape.set_fields |= member->bit;
        member_from_value(member, (char *)&shape + member->offset, value);
    }
    return shape;
}

static const char *get_separator(const struct buffer *text)
{
    return text->length ? ", " : "";
}

static void describe_percent(struct buffer *text, double percent, const char *label)
{
    if (percent > 0)
        buffer_printf(text, "%s%g %% %s", get_separator(text), percent, label);
}

char *shape_describe(const struct shape *shape)
{
    autobuffer struct buffer text = {0};
    autofree char *delay = format_delay((double)shape->delay_us);
    autofree char *jitter = format_delay((double)shape->jitter_us);
    autofree char *rate = format_rate((double)shape->rate_bps);

    if (shape->delay_us)
        buffer_printf(&text, "%s%s", delay, shape->compensate ? " compensated" : "");
    if (shape->jitter_us)
        buffer_printf(&text, "%s%s jitter", get_separator(&text), jitter);
    if (shape->rate_bps)
        buffer_printf(&text, "%s%s%s", get_separator(&text), rate,
                      shape->rate_group ? " shared" : "");
    describe_percent(&text, shape->loss_percent, "loss");
    describe_percent(&text, shape->duplicate_percent, "duplicated");
    describe_percent(&text, shape->corrupt_percent, "corrupted");
    describe_percent(&text, shape->reorder_percent, "reordered");
    if (shape->queue_packets)
        buffer_printf(&text, "%squeue of %llu", get_separator(&text),
                      (unsigned long long)shape->queue_packets);
    if (!text.length)
        buffer_add_text(&text, "unconstrained");
    return buffer_steal(&text);
}

#include "e2c/base/event.h"

#include "e2c/base/clock.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"

#include <string.h>

struct subscription {
    event_listener *listener;
    void *context;
};

static struct subscription *subscriptions;
static size_t subscription_count;

void event_subscribe(event_listener *listener, void *context)
{
    *APPEND(subscriptions, subscription_count) = (struct subscription){listener, context};
}

void event_unsubscribe(event_listener *listener, void *context)
{
    size_t retained_count = 0;
    for (size_t i = 0; i < subscription_count; i++) {
        if (subscriptions[i].listener != listener || subscriptions[i].context != context)
            subscriptions[retained_count++] = subscriptions[i];
    }
    subscription_count = retained_count;
}

/* The other fields hold fixed strings, numbers and paths, which consumers rely on. */
static void mask_secrets(struct value *event)
{
    static const char *const free_text[] = {"text",   "hint",   "msg",   "show", "name",
                                            "stdout", "stderr", "items", "argv"};
    /* Measurements are never altered; `archive` finds a secret among them. */
    if (text_equal(map_get_text(event, "event"), "task_values"))
        return;
    for (size_t i = 0; secret_has_distinctive() && i < ARRAY_LEN(free_text); i++)
        map_set(event, free_text[i], secret_mask_value(map_get(event, free_text[i])));
}

void event_emit(const char *kind, struct value *fields)
{
    double time = round(clock_wall() * 1e6) / 1e6;
    autovalue struct value *event = MAP({"event", value_string(kind)}, {"time", value_float(time)});
    map_update(event, fields);
    value_unref(fields);
    mask_secrets(event);
    for (size_t i = 0; i < subscription_count; i++)
        subscriptions[i].listener(kind, event, subscriptions[i].context);
}

static void emit_message(const char *level, struct source_location location, const char *text,
                         const char *hint, const char *error_kind)
{
    autofree char *position = source_location_format(location);
    event_emit("message", MAP({"level", value_string(level)}, {"text", value_string(text)},
                              {"place", value_string(position)}, {"hint", value_string(hint)},
                              {"error_kind", value_string(error_kind)}));
}

void event_message(const char *level, struct source_location location, const char *text,
                   const char *hint)
{
    emit_message(level, location, text, hint, nullptr);
}

#define DEFINE_MESSAGE(level)                                                                      \
    void event_##level(const char *format, ...)                                                    \
    {                                                                                              \
        va_list args;                                                                              \
        va_start(args, format);                                                                    \
        autofree char *text = xvasprintf(format, args);                                            \
        va_end(args);                                                                              \
        event_message(#level, (struct source_location){0}, text, nullptr);                         \
    }

DEFINE_MESSAGE(debug)
DEFINE_MESSAGE(info)
DEFINE_MESSAGE(note)
DEFINE_MESSAGE(warning)

void event_error(const struct error *err)
{
    emit_message("error", err->location, err->message ?: "failed", err->hint,
                 error_get_kind_name(err));
}

/* The descriptors that operations.def yields, and the messages that wrap requests and errors. */
#include "e2c/protocol/operations.h"

#include "e2c/base/text.h"

/* Each getter is a function so that `self` can name the struct for the field macros. */
#define FIELD(label, type, name, count_offset)                                                     \
    {#name, label, message_get_##type##_type, offsetof(self, name), count_offset},
#define REQUIRED(type, name) FIELD(FIELD_REQUIRED, type, name, 0)
#define OPTIONAL(type, name) FIELD(FIELD_OPTIONAL, type, name, 0)
#define REPEATED(type, name) FIELD(FIELD_REPEATED, type, name, offsetof(self, name##_count))
#define MESSAGE(name, ...)                                                                         \
    const struct message_type *message_get_##name##_type(void)                                     \
    {                                                                                              \
        typedef struct name self;                                                                  \
        static const struct message_field fields[] = {__VA_ARGS__{nullptr}};                       \
        static const struct message_type type = {#name, TYPE_MESSAGE, sizeof(self), fields};       \
        return &type;                                                                              \
    }
#include "e2c/protocol/operations.def"

const struct operation_type operation_types[OPERATION_COUNT] = {
#define OPERATION(name, request, reply, input, output, runner)                                     \
    {OPERATION_##name,                                                                             \
     #name,                                                                                        \
     runner,                                                                                       \
     message_get_##request##_type,                                                                 \
     message_get_##reply##_type,                                                                   \
     message_get_##input##_type,                                                                   \
     message_get_##output##_type},
#include "e2c/protocol/operations.def"
};

const struct operation_type *operation_type_find(const char *name)
{
    for (size_t i = 0; i < OPERATION_COUNT; i++) {
        if (text_equal(name, operation_types[i].name))
            return &operation_types[i];
    }
    return nullptr;
}

void rpc_encode(struct buffer *out, const struct rpc *rpc)
{
    const struct message_type *type = rpc->operation->get_request_type();
    autofree void *zeroed = rpc->request ? nullptr : xcalloc(1, type->size);
    autovalue struct value *args =
        message_to_value((struct message_ref){type, zeroed ?: (void *)rpc->request});
    const struct request_envelope envelope = {
        .operation = rpc->operation->name, .args = args, .options = rpc->options};
    message_encode(out, MESSAGE_REF(request_envelope, &envelope));
}

void failure_encode(struct buffer *out, const struct error *err)
{
    const struct failure failure = {.message = err->message ?: "the agent gave no reason",
                                    .hint = err->hint,
                                    .kind = (int32_t)err->kind,
                                    .code = err->code};
    message_encode(out, MESSAGE_REF(failure, &failure));
}

int failure_decode(struct error *failure, const char *bytes, size_t length, struct error *err)
{
    automessage struct failure decoded = {0};
    if (message_decode(MESSAGE_REF(failure, &decoded), bytes, length, err) < 0)
        return -1;
    error_set(failure, "%s", decoded.message);
    if (decoded.hint)
        error_hint(failure, "%s", decoded.hint);
    failure->kind = error_kind_from_agent(decoded.kind);
    failure->code = decoded.code;
    return 0;
}

/* The declarations that operations.def yields. For each MESSAGE(NAME, ...) there is a `struct
 * NAME`. For each OPERATION(NAME, REQUEST, REPLY, ...) there are OPERATION_NAME and
 *
 *     struct rpc NAME_rpc(const struct REQUEST *request, struct REPLY *reply); */
#pragma once

#include "e2c/protocol/message.h"

#define REQUIRED(type, name) required_##type name;
#define OPTIONAL(type, name) optional_##type name;
#define REPEATED(type, name)                                                                       \
    const required_##type *name;                                                                   \
    size_t name##_count;
#define MESSAGE(name, ...)                                                                         \
    struct name {                                                                                  \
        struct value *storage;                                                                     \
        __VA_ARGS__                                                                                \
    };                                                                                             \
    DECLARE_TYPE(name, struct name, const struct name *)
#include "e2c/protocol/operations.def"

enum operation_id {
#define OPERATION(name, ...) OPERATION_##name,
#include "e2c/protocol/operations.def"
    OPERATION_COUNT,
};

/* A controller sends an ordered request only after it has saved the outcome of the one that was
 * this many before it, which the agent then evicts from its cache. */
constexpr size_t MAX_ORDERED_REQUESTS = 512;

/* The process of the agent that runs an operation. */
enum operation_runner {
    RUN_AS_USER,   /* a worker, after it has changed to the account `options.user` */
    RUN_AS_AGENT,  /* a worker, with the agent's account */
    RUN_IN_DAEMON, /* the daemon: the handler gets no `struct request`, and must not block */
};

struct operation_type {
    enum operation_id id;
    const char *name;
    enum operation_runner runner;
    message_type_getter *get_request_type;
    message_type_getter *get_reply_type;
    message_type_getter *get_input_type;
    message_type_getter *get_output_type;
};

extern const struct operation_type operation_types[OPERATION_COUNT];

/* Returns NULL if no operation has that name. */
const struct operation_type *operation_type_find(const char *name);

/* A request, and the message that receives its reply. It borrows both. */
struct rpc {
    const struct operation_type *operation;
    const void *request; /* NULL stands for a zeroed one */
    void *reply;         /* NULL to check the reply and discard it */
    struct request_options options;
};

#define OPERATION(name, request_type, reply_type, ...)                                             \
    [[maybe_unused]] static inline struct rpc name##_rpc(const struct request_type *request,       \
                                                         struct reply_type *reply)                 \
    {                                                                                              \
        return (struct rpc){&operation_types[OPERATION_##name], request, reply};                   \
    }
#include "e2c/protocol/operations.def"

/* Adds the payload of the REQUEST frame for `rpc`, a request_envelope, to `out`. */
void rpc_encode(struct buffer *out, const struct rpc *rpc);

/* Adds the payload of the FAILURE frame for `err` to `out`. */
void failure_encode(struct buffer *out, const struct error *err);

/* Sets `failure` from such a payload. Fails, setting `err` only, if the payload is malformed. */
[[nodiscard]] int failure_decode(struct error *failure, const char *bytes, size_t length,
                                 struct error *err);

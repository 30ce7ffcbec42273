/* Functions that Lua calls must hold no scoped local across a call that can raise. They store such
 * data in the sandbox. */
#include "sandbox.h"

#include "convert.h"
#include "heap.h"
#include "plugin.h"
#include "watchdog.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <lauxlib.h>
#include <lualib.h>
#include <signal.h>
#include <string.h>

enum {
    MAX_MILLION_INSTRUCTIONS = 50, /* per call, or since its last wait for nodes */
    HOOK_PERIOD = 1000,
    MAX_WAITS = 20000, /* per call: hours of polling once per second */
};

struct sandbox {
    lua_State *lua; /* NULL after the watchdog aborts it */
    const char *file;
    char *label; /* the file's name in Lua's messages */
    const struct sandbox_method *methods;
    struct value *members;
    struct heap heap;
    long instructions;
    int waits;
    volatile sig_atomic_t is_out_of_time;
    lua_State *thread; /* of the current call */
    int status;        /* the result of lua_resume() */

    void *context;        /* of the current call */
    struct value *result; /* a method's result, until it is converted for Lua */
    struct error failure; /* a method's error, whose status and hint Lua cannot carry */
};

/* The arguments of one protected call into Lua. */
struct lua_call_args {
    const struct buffer *source;
    const char *member;
    size_t object;
    const struct value *fields;
};

/* Keys in Lua's registry. */
static const char module_key[] = "e2c.module";
static const char objects_key[] = "e2c.objects";
static const char current_key[] = "e2c.current";
static const char libraries_key[] = "e2c.libraries";
static const char class_key[] = "service";

static const char library_prefix[] = "lib/";

static struct sandbox *get_sandbox(lua_State *lua)
{
    void *sandbox = nullptr;
    lua_getallocf(lua, &sandbox);
    return sandbox;
}

static void *allocate_block(void *data, void *block, size_t old_size, size_t size)
{
    struct sandbox *sandbox = data;
    return heap_resize(&sandbox->heap, block, old_size, size);
}

static void check_limits(lua_State *lua, lua_Debug *)
{
    struct sandbox *sandbox = get_sandbox(lua);
    sandbox->instructions += HOOK_PERIOD;
    if (sandbox->instructions <= MAX_MILLION_INSTRUCTIONS * 1000000L && !sandbox->is_out_of_time &&
        sandbox->waits <= MAX_WAITS)
        return;
    /* From now on every instruction fails, so that no pcall can keep the loop alive. */
    lua_sethook(lua, check_limits, LUA_MASKCOUNT, 1);
    lua_pushfstring(lua,
                    "stopped at the limit of %d million instructions: is this an endless loop?",
                    MAX_MILLION_INSTRUCTIONS);
    lua_error(lua);
}

/* Called from a signal handler, where Lua allows lua_sethook(). */
static void request_stop(void *context)
{
    struct sandbox *sandbox = context;
    sandbox->is_out_of_time = true;
    lua_sethook(sandbox->thread, check_limits, LUA_MASKCOUNT, 1);
}

[[nodiscard]] static int run_method(lua_State *lua, const struct sandbox_method *method)
{
    struct sandbox *sandbox = get_sandbox(lua);
    autovalue struct value *args = value_list();
    value_unref(STEAL(sandbox->result));
    error_clear(&sandbox->failure);
    for (int i = 2; i <= lua_gettop(lua); i++) {
        struct value *arg = convert_from_lua(lua, i, &sandbox->failure);
        if (!arg)
            return error_wrap(&sandbox->failure, "%s", method->name);
        list_add(args, arg);
    }
    if (method->waits)
        watchdog_pause();
    int result = method->call(sandbox->context, args, &sandbox->result, &sandbox->failure);
    if (method->waits)
        watchdog_restart();
    return result;
}

static int require_library(lua_State *lua)
{
    const char *name = luaL_checkstring(lua, 1);
    luaL_getsubtable(lua, LUA_REGISTRYINDEX, libraries_key);
    if (lua_getfield(lua, -1, name) != LUA_TNIL)
        return 1;
    const char *source = builtin_get_library(name);
    if (!source)
        return luaL_error(lua, "there is no library '%s': require loads only e2c's own", name);
    const char *label = lua_pushfstring(lua, "=%s%s.lua", library_prefix, name);
    if (luaL_loadbufferx(lua, source, strlen(source), label, "t") != LUA_OK)
        return lua_error(lua);
    lua_call(lua, 0, 1);
    lua_pushvalue(lua, -1);
    lua_setfield(lua, -5, name);
    return 1;
}

static int call_library(lua_State *lua, const char *name)
{
    lua_pushcfunction(lua, require_library);
    lua_pushstring(lua, name);
    lua_call(lua, 1, 1);
    lua_insert(lua, 1);
    lua_call(lua, lua_gettop(lua) - 1, LUA_MULTRET);
    return lua_gettop(lua);
}

static int call_method(lua_State *lua)
{
    struct sandbox *sandbox = get_sandbox(lua);
    const struct sandbox_method *method = lua_touserdata(lua, lua_upvalueindex(1));
    lua_getfield(lua, LUA_REGISTRYINDEX, current_key);
    if (lua_gettop(lua) < 2 || !lua_rawequal(lua, 1, -1))
        return luaL_error(lua, "write service:%s(...), with a colon, on the current service",
                          method->name);
    lua_pop(lua, 1);
    if (method->library)
        return call_library(lua, method->library);
    if (method->maps_functions)
        convert_map_functions(lua, 2);
    if (method->waits && ++sandbox->waits > MAX_WAITS)
        check_limits(lua, nullptr);
    watchdog_hold();
    int result = run_method(lua, method);
    watchdog_release();
    if (result < 0) {
        /* So that pcall cannot catch it and continue. */
        if (sandbox->failure.status == STATUS_INTERRUPTED)
            sandbox->instructions = MAX_MILLION_INSTRUCTIONS * 1000000L;
        return luaL_error(lua, "%s", sandbox->failure.message);
    }
    if (method->waits)
        sandbox->instructions = 0;
    convert_to_lua(lua, sandbox->result);
    return 1;
}

/* Standard output is for results, so print() logs. */
static int print_to_log(lua_State *lua)
{
    int count = lua_gettop(lua);
    luaL_Buffer line;
    luaL_buffinit(lua, &line);
    for (int i = 1; i <= count; i++) {
        luaL_addstring(&line, i > 1 ? "\t" : "");
        luaL_tolstring(lua, i, nullptr);
        luaL_addvalue(&line);
    }
    luaL_pushresult(&line);
    watchdog_hold();
    event_info("%s: %s", get_sandbox(lua)->label, lua_tostring(lua, -1));
    watchdog_release();
    return 0;
}

/* Lua runs finalizers with the instruction count switched off. */
static int set_metatable(lua_State *lua)
{
    lua_settop(lua, 2);
    lua_pushliteral(lua, "__gc");
    if (lua_istable(lua, 2) && lua_rawget(lua, 2) != LUA_TNIL)
        return luaL_error(lua, "a plugin cannot use __gc");
    lua_settop(lua, 2);
    lua_pushvalue(lua, lua_upvalueindex(1));
    lua_insert(lua, 1);
    lua_call(lua, 2, 1);
    return 1;
}

static void open_libraries(lua_State *lua)
{
    static const luaL_Reg libraries[] = {{LUA_GNAME, luaopen_base},
                                         {LUA_TABLIBNAME, luaopen_table},
                                         {LUA_STRLIBNAME, luaopen_string},
                                         {LUA_UTF8LIBNAME, luaopen_utf8},
                                         {LUA_MATHLIBNAME, luaopen_math}};
    static const char *const removed[] = {"dofile", "loadfile", "load", "collectgarbage", "warn"};
    for (size_t i = 0; i < ARRAY_LEN(libraries); i++)
        luaL_requiref(lua, libraries[i].name, libraries[i].func, true);
    /* A fixed seed gives the same numbers on placeholder and real nodes. */
    lua_getfield(lua, -1, "randomseed");
    lua_pushinteger(lua, 0);
    lua_call(lua, 1, 0);
    for (size_t i = 0; i < ARRAY_LEN(removed); i++) {
        lua_pushnil(lua);
        lua_setglobal(lua, removed[i]);
    }
    lua_register(lua, "print", print_to_log);
    lua_register(lua, "require", require_library);
    lua_getglobal(lua, "setmetatable");
    lua_pushcclosure(lua, set_metatable, 1);
    lua_setglobal(lua, "setmetatable");
}

static void open_class(lua_State *lua)
{
    luaL_newmetatable(lua, class_key);
    lua_newtable(lua);
    for (const struct sandbox_method *method = get_sandbox(lua)->methods; method->name; method++) {
        lua_pushlightuserdata(lua, (void *)method);
        lua_pushcclosure(lua, call_method, 1);
        lua_setfield(lua, -2, method->name);
    }
    lua_setfield(lua, -2, "__index");
}

static int load_module(lua_State *lua)
{
    const struct lua_call_args *lua_call_args = lua_touserdata(lua, 1);
    struct sandbox *sandbox = get_sandbox(lua);
    open_libraries(lua);
    open_class(lua);
    const char *text = buffer_get_text(lua_call_args->source);
    size_t mark = text_starts_with(text, "\ufeff") ? 3 : 0;
    const char *name = lua_pushfstring(lua, "=%s", sandbox->label);
    if (luaL_loadbufferx(lua, text + mark, lua_call_args->source->length - mark, name, "t") !=
        LUA_OK)
        return lua_error(lua);
    lua_call(lua, 0, 1);
    if (!lua_istable(lua, -1))
        return luaL_error(lua, "the file must end by returning a table: return { assign = ... }");
    for (lua_pushnil(lua); lua_next(lua, -2); lua_pop(lua, 1)) {
        watchdog_hold();
        if (lua_type(lua, -2) == LUA_TSTRING)
            map_set(sandbox->members, lua_tostring(lua, -2), value_string(luaL_typename(lua, -1)));
        watchdog_release();
    }
    lua_setfield(lua, LUA_REGISTRYINDEX, module_key);
    return 0;
}

static void push_member(lua_State *lua, const char *member)
{
    lua_getfield(lua, LUA_REGISTRYINDEX, module_key);
    lua_getfield(lua, -1, member);
}

static int get_member(lua_State *lua)
{
    const struct lua_call_args *lua_call_args = lua_touserdata(lua, 1);
    struct sandbox *sandbox = get_sandbox(lua);
    push_member(lua, lua_call_args->member);
    watchdog_hold();
    sandbox->result = convert_from_lua(lua, -1, &sandbox->failure);
    watchdog_release();
    return sandbox->result
               ? 0
               : luaL_error(lua, "%s: %s", lua_call_args->member, sandbox->failure.message);
}

static int call_member(lua_State *lua)
{
    const struct lua_call_args *lua_call_args = lua_touserdata(lua, 1);
    luaL_getsubtable(lua, LUA_REGISTRYINDEX, objects_key);
    if (lua_rawgeti(lua, -1, (lua_Integer)lua_call_args->object) == LUA_TNIL) {
        convert_to_lua(lua, lua_call_args->fields);
        luaL_setmetatable(lua, class_key);
        lua_pushvalue(lua, -1);
        lua_rawseti(lua, -4, (lua_Integer)lua_call_args->object);
    }
    lua_setfield(lua, LUA_REGISTRYINDEX, current_key);
    push_member(lua, lua_call_args->member);
    lua_getfield(lua, LUA_REGISTRYINDEX, current_key);
    lua_call(lua, 1, 0);
    return 0;
}

/* Returns the line of the innermost frame in the plugin's file. */
static int get_error_line(lua_State *thread)
{
    lua_Debug frame;
    for (int level = 0; lua_getstack(thread, level, &frame); level++) {
        if (lua_getinfo(thread, "Sl", &frame) && frame.currentline > 0 &&
            !text_starts_with(frame.short_src, library_prefix))
            return frame.currentline;
    }
    return 0;
}

/* Moves the "Name.lua:12: " that Lua puts before a message into `line`. */
static const char *strip_position(const struct sandbox *sandbox, const char *message, int *line)
{
    size_t length = strlen(sandbox->label);
    if (!text_starts_with(message, sandbox->label) || message[length] != ':')
        return message;
    char *end = nullptr;
    long number = strtol(message + length + 1, &end, 10);
    if (!text_starts_with(end, ": "))
        return message;
    *line = (int)number;
    return end + 2;
}

static int convert_lua_error(struct sandbox *sandbox, lua_State *thread, int status,
                             struct error *err)
{
    struct source_location location = {sandbox->file, get_error_line(thread)};
    if (sandbox->is_out_of_time) {
        error_at(err, location, "stopped at the limit of %d s of processor time", WATCHDOG_LIMIT_S);
        return error_hint(err, "look for an endless loop, or a pattern that backtracks");
    }
    if (sandbox->waits > MAX_WAITS)
        return error_at(err, location,
                        "stopped after %d calls to the nodes: is this an endless loop?", MAX_WAITS);
    if (status == LUA_ERRMEM)
        return error_at(err, location, "stopped at the limit of %d MiB of memory", HEAP_LIMIT_MIB);
    if (lua_type(thread, -1) != LUA_TSTRING)
        return error_at(err, location, "error() was called with a %s, not a message",
                        luaL_typename(thread, -1));
    const char *message = strip_position(sandbox, lua_tostring(thread, -1), &location.line);
    const struct error *failure = &sandbox->failure;
    if (failure->message &&
        (failure->status == STATUS_INTERRUPTED || text_equal(message, failure->message) ||
         (text_starts_with(message, library_prefix) &&
          text_ends_with(message, failure->message)))) {
        error_copy(err, failure);
        return error_locate(err, location);
    }
    error_at(err, location, "%s", message);
    if (strstr(message, "(global 'os')") || strstr(message, "(global 'io')"))
        error_hint(err, "plugins have no os or io; service:run runs commands on nodes");
    return -1;
}

static int create_thread(lua_State *lua)
{
    lua_newthread(lua);
    return 1;
}

static void resume_thread(void *context)
{
    struct sandbox *sandbox = context;
    int results = 0;
    sandbox->status = lua_resume(sandbox->thread, nullptr, 1, &results);
}

/* Runs `body` on a new Lua thread, whose stack remains after a failure to provide the line
 * number. */
[[nodiscard]] static int call_protected(struct sandbox *sandbox, lua_CFunction body,
                                        struct lua_call_args lua_call_args, struct error *err)
{
    lua_State *lua = sandbox->lua;
    if (!lua)
        return error_at(err, (struct source_location){sandbox->file},
                        "the plugin was stopped earlier");
    value_unref(STEAL(sandbox->result));
    error_clear(&sandbox->failure);
    sandbox->instructions = 0;
    sandbox->waits = 0;
    sandbox->is_out_of_time = false;
    lua_settop(lua, 0);
    lua_pushcfunction(lua, create_thread);
    int status = lua_pcall(lua, 0, 1, 0);
    if (status != LUA_OK)
        return convert_lua_error(sandbox, lua, status, err);
    lua_State *thread = sandbox->thread = lua_tothread(lua, -1);
    lua_sethook(thread, check_limits, LUA_MASKCOUNT, HOOK_PERIOD);
    lua_pushcfunction(thread, body);
    lua_pushlightuserdata(thread, &lua_call_args);
    if (!watchdog_run(resume_thread, request_stop, sandbox)) {
        sandbox->lua = nullptr;
        sandbox->status = LUA_ERRRUN;
    }
    return sandbox->status == LUA_OK ? 0 : convert_lua_error(sandbox, thread, sandbox->status, err);
}

struct sandbox *sandbox_create(const char *file, const struct buffer *source,
                               const struct sandbox_method *methods, struct error *err)
{
    scoped(sandbox) struct sandbox *sandbox = xcalloc(1, sizeof *sandbox);
    *sandbox = (struct sandbox){.file = file,
                                .label = xasprintf("%.*s", LUA_IDSIZE - 2, path_get_basename(file)),
                                .methods = methods,
                                .members = value_map()};
    sandbox->lua = lua_newstate(allocate_block, sandbox);
    if (!sandbox->lua) {
        error_set(err, "out of memory while starting Lua");
        return nullptr;
    }
    if (call_protected(sandbox, load_module, (struct lua_call_args){.source = source}, err) < 0)
        return nullptr;
    return STEAL(sandbox);
}

void sandbox_destroy(struct sandbox *sandbox)
{
    if (!sandbox)
        return;
    heap_clear(&sandbox->heap); /* equivalent to lua_close(), since nothing has a finalizer */
    value_unref(sandbox->members);
    value_unref(sandbox->result);
    error_clear(&sandbox->failure);
    free(sandbox->label);
    free(sandbox);
}

const struct value *sandbox_get_members(const struct sandbox *sandbox)
{
    return sandbox->members;
}

struct value *sandbox_get(struct sandbox *sandbox, const char *member, struct error *err)
{
    if (call_protected(sandbox, get_member, (struct lua_call_args){.member = member}, err) < 0)
        return nullptr;
    return STEAL(sandbox->result);
}

int sandbox_call(struct sandbox *sandbox, const char *member, size_t object,
                 const struct value *fields, void *context, struct error *err)
{
    sandbox->context = context;
    return call_protected(
        sandbox, call_member,
        (struct lua_call_args){.member = member, .object = object, .fields = fields}, err);
}

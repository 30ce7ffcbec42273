#include "convert.h"

#include "sandbox.h"

#include "e2c/base/collections.h"

#include <lauxlib.h>
#include <string.h>

/* A table may contain itself, or many references to one large table. */
enum { MAX_DEPTH = 120, MAX_BYTES = 256 << 20 };

void convert_to_lua(lua_State *lua, const struct value *value)
{
    luaL_checkstack(lua, 3, "a value is nested too deeply");
    lua_Integer position = 0;
    switch (value ? value->type : VALUE_NULL) {
    case VALUE_BOOL:
        lua_pushboolean(lua, value->boolean);
        break;
    case VALUE_INT:
        lua_pushinteger(lua, value->integer);
        break;
    case VALUE_FLOAT:
        if (value_is_spelled_decimal(value))
            lua_pushstring(lua, value->spelling);
        else
            lua_pushnumber(lua, value->real);
        break;
    case VALUE_STRING:
        lua_pushlstring(lua, value->string.text, value->string.length);
        break;
    case VALUE_LIST:
    case VALUE_MAP:
        lua_newtable(lua);
        LIST_EACH (item, value) {
            convert_to_lua(lua, item);
            lua_rawseti(lua, -2, ++position);
        }
        MAP_EACH (each, value) {
            if (each->key->type == VALUE_NULL)
                continue;
            convert_to_lua(lua, each->key);
            convert_to_lua(lua, each->value);
            lua_rawset(lua, -3);
        }
        break;
    default:
        lua_pushnil(lua);
    }
}

struct conversion {
    lua_State *lua;
    size_t bytes;
    int depth;
    struct error *err;
};

static struct value *read_value(struct conversion *conversion, int index);

static int compare_keys(const void *left, const void *right)
{
    const struct value *a = list_get(*(struct value *const *)left, 0);
    const struct value *b = list_get(*(struct value *const *)right, 0);
    if (a->type != b->type)
        return (int)a->type - (int)b->type;
    if (a->type == VALUE_STRING)
        return strcmp(value_get_text(a), value_get_text(b));
    double x = value_as_float(a, value_as_bool(a, false));
    double y = value_as_float(b, value_as_bool(b, false));
    return (x > y) - (x < y);
}

/* `pairs` is a list of lists: a key and its value. */
static struct value *convert_pairs(struct value *pairs)
{
    list_sort(pairs, compare_keys);
    bool is_sequence = true;
    int64_t position = 0;
    LIST_EACH (pair, pairs)
        is_sequence &= value_as_int(list_get(pair, 0), 0) == ++position;
    struct value *table = is_sequence ? value_list() : value_map();
    LIST_EACH (pair, pairs) {
        if (is_sequence)
            list_add(table, value_ref(list_get(pair, 1)));
        else
            map_put(table, value_ref(list_get(pair, 0)), value_ref(list_get(pair, 1)));
    }
    return table;
}

static struct value *read_table(struct conversion *conversion, int index)
{
    lua_State *lua = conversion->lua;
    if (conversion->depth == MAX_DEPTH || !lua_checkstack(lua, 3)) {
        error_set(conversion->err, "a table contains itself, or is nested too deeply");
        return nullptr;
    }
    autovalue struct value *pairs = value_list();
    int top = lua_gettop(lua);
    bool is_valid = true;
    conversion->depth++;
    for (lua_pushnil(lua); is_valid && lua_next(lua, index); lua_pop(lua, 1)) {
        struct value *key = nullptr;
        if (lua_istable(lua, top + 1))
            error_set(conversion->err, "a table cannot be a key here");
        else
            key = read_value(conversion, top + 1);
        struct value *value = key ? read_value(conversion, top + 2) : nullptr;
        list_add(pairs, LIST(key, value));
        is_valid = value != nullptr;
    }
    conversion->depth--;
    lua_settop(lua, top);
    return is_valid ? convert_pairs(pairs) : nullptr;
}

static struct value *read_value(struct conversion *conversion, int index)
{
    lua_State *lua = conversion->lua;
    int type = lua_type(lua, index);
    size_t length = 0;
    const char *text = type == LUA_TSTRING ? lua_tolstring(lua, index, &length) : nullptr;
    conversion->bytes += sizeof(struct value) + length;
    if (conversion->bytes > MAX_BYTES) {
        error_set(conversion->err, "the data exceeds the limit of %d MiB", MAX_BYTES >> 20);
        return nullptr;
    }
    switch (type) {
    case LUA_TNIL:
        return value_null();
    case LUA_TBOOLEAN:
        return value_bool(lua_toboolean(lua, index));
    case LUA_TNUMBER:
        return lua_isinteger(lua, index) ? value_int(lua_tointeger(lua, index))
                                         : value_float(lua_tonumber(lua, index));
    case LUA_TSTRING:
        return value_bytes(text, length);
    case LUA_TTABLE:
        return read_table(conversion, index);
    default:
        error_set(conversion->err, "a %s cannot be used as data", lua_typename(lua, type));
        return nullptr;
    }
}

struct value *convert_from_lua(lua_State *lua, int index, struct error *err)
{
    return read_value(&(struct conversion){.lua = lua, .err = err}, lua_absindex(lua, index));
}

/* A mapped function becomes a table whose only key is this one, with the list of its results. */
static const char results_key[] = "e2c.results";

/* Replaces the function at the top of the stack. */
static void map_function(lua_State *lua, int items)
{
    int function = lua_gettop(lua);
    bool is_list = lua_istable(lua, items) && lua_getfield(lua, items, "name") == LUA_TNIL;
    lua_Integer count = is_list ? (lua_Integer)lua_rawlen(lua, items) : 1;
    lua_newtable(lua);
    lua_newtable(lua);
    for (lua_Integer i = 1; i <= count; i++) {
        lua_pushvalue(lua, function);
        if (is_list)
            lua_rawgeti(lua, items, i);
        else
            lua_pushvalue(lua, items);
        lua_pushinteger(lua, i);
        lua_call(lua, 2, 1);
        if (lua_isnil(lua, -1))
            luaL_error(lua, "the function given for the hosts returned nil for host %d", (int)i);
        lua_rawseti(lua, -2, i);
    }
    lua_setfield(lua, -2, results_key);
    lua_replace(lua, function);
    lua_settop(lua, function);
}

/* Replaces the table at the top of the stack by a copy, since the plugin may use it again. */
static void map_members(lua_State *lua, int items)
{
    int table = lua_gettop(lua);
    lua_newtable(lua);
    for (lua_pushnil(lua); lua_next(lua, table);) {
        if (lua_isfunction(lua, -1))
            map_function(lua, items);
        lua_pushvalue(lua, -2);
        lua_insert(lua, -2);
        lua_rawset(lua, table + 1);
    }
    lua_replace(lua, table);
}

void convert_map_functions(lua_State *lua, int items)
{
    for (int i = items + 1, last = lua_gettop(lua); i <= last; i++) {
        lua_pushvalue(lua, i);
        if (lua_isfunction(lua, -1))
            map_function(lua, items);
        else if (lua_istable(lua, -1))
            map_members(lua, items);
        lua_replace(lua, i);
    }
}

static struct value *select_result(const struct value *value, size_t position)
{
    return value_ref(list_get(map_get(value, results_key), position) ?: value);
}

struct value *sandbox_get_item_argument(const struct value *argument, size_t position)
{
    if (map_get(argument, results_key) || value_get_count(argument) == 0)
        return select_result(argument, position);
    struct value *selected = value_is(argument, VALUE_MAP) ? value_map() : value_list();
    LIST_EACH (item, argument)
        list_add(selected, select_result(item, position));
    MAP_EACH (each, argument)
        map_put(selected, value_ref(each->key), select_result(each->value, position));
    return selected;
}

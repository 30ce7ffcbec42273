/* Conversion between struct value and Lua values. */
#pragma once

#include "e2c/base/value.h"

#include <lua.h>

/* Pushes `value`; a null value becomes nil. May raise a Lua error. */
void convert_to_lua(lua_State *lua, const struct value *value);

/* Converts the Lua value at stack `index`. An empty table, or one with the keys 1 to n, becomes a
 * list. Any other becomes a map with sorted keys, because Lua's order varies between runs. Never
 * raises a Lua error. */
[[nodiscard]] struct value *convert_from_lua(lua_State *lua, int index, struct error *err);

/* Evaluates the function arguments of a method with `maps_functions`, for the items at stack index
 * `items`. May raise a Lua error. */
void convert_map_functions(lua_State *lua, int items);

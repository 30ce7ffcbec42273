-- Converts a scenario's values to the words or variables of a command.

local scalars = {}

---tostring keeps only 14 digits of a number.
---@param value any
---@return string
function scalars.text(value)
  local text = tostring(value)
  for digits = 15, math.type(value) == "float" and 17 or 0 do
    text = tonumber(text) == value and text or ("%." .. digits .. "g"):format(value)
  end
  return text
end

---Refuses a table that is not a list of words. A null leaves a gap, at which the list would end.
---@param service e2c.Service
---@param key string
function scalars.check_list(service, key)
  local list, position = service.params[key], 0
  for _ in pairs(type(list) == "table" and list or {}) do
    position = position + 1
    if list[position] == nil or type(list[position]) == "table" then
      return service:param_error(key, ("'%s' must be a list of words"):format(key),
                                 "put quotes around null, ~ or a word in brackets")
    end
  end
end

return scalars

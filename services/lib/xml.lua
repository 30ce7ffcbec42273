-- Writes XML, escaping every text and attribute.

local xml = {}

-- The tag, then one text or any number of elements; named keys are attributes.
---@alias xml.Element table<integer|string, string|number|table>

local ENTITIES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;" }

-- Returns whether `text` is UTF-8 with no character that XML forbids or a parser would change.
---@param text string
---@return boolean
function xml.is_valid_text(text)
  return utf8.len(text) ~= nil and not text:find("[\0-\31]") and not text:find("\239\191[\190\191]")
end

---@param value string|number
---@return string
local function escape_text(value)
  return (tostring(value):gsub('[&<>"]', ENTITIES))
end

---@param element xml.Element
---@return string
local function format_start_tag(element)
  local attributes = {} ---@type string[]
  for name, value in pairs(element) do
    if type(name) == "string" then
      attributes[#attributes + 1] = (' %s="%s"'):format(name, escape_text(value))
    end
  end
  table.sort(attributes)
  return element[1] .. table.concat(attributes)
end

---@param lines string[]
---@param element xml.Element
---@param indent string
local function add_element(lines, element, indent)
  local start = indent .. "<" .. format_start_tag(element)
  if #element == 1 then
    lines[#lines + 1] = start .. "/>"
  elseif type(element[2]) ~= "table" then
    lines[#lines + 1] = ("%s>%s</%s>"):format(start, escape_text(element[2]), element[1])
  else
    lines[#lines + 1] = start .. ">"
    for i = 2, #element do
      add_element(lines, element[i], indent .. "  ")
    end
    lines[#lines + 1] = ("%s</%s>"):format(indent, element[1])
  end
end

---@param root xml.Element
---@return string
function xml.document(root)
  local lines = { '<?xml version="1.0" encoding="UTF-8"?>' }
  add_element(lines, root, "")
  return table.concat(lines, "\n") .. "\n"
end

return xml

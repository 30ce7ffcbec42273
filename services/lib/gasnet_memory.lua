-- GASNet's memory budget: what a host may pin, and the shared heap of each rank under that.

local memory = {}

local MIB = 1 << 20
local UNITS = { [""] = 1, K = 1 / 1024, M = 1, G = 1024, T = 1024 * 1024 }
local MOST_PINNED, USUALLY_PINNED = 0.85, 0.8
local HEAP_SHARE = 0.9 -- of a limit; the rest is for GASNet's own buffers
local USUAL_HEAP = 128
local VARIABLES = { physmem_max = "GASNET_PHYSMEM_MAX", heap = "UPCXX_SHARED_HEAP_SIZE" }

---@param text string
---@return integer? mebibytes a bare number is that many
local function parse_size(text)
  local number, unit = text:upper():match("^([%d.]+) *([KMGT]?)I?B?$")
  local is_bytes = unit == "" and text:upper():find("B")
  local size = not is_bytes and tonumber(number or "") and tonumber(number) * UNITS[unit]
  return size and size >= 1 and math.tointeger(size // 1) or nil
end

---@param text string
---@return number? share from 0.8, 2/3 or 80%
local function parse_fraction(text)
  local above, below = text:match("^(%d+)/([1-9]%d*)$")
  local percent, plain = tonumber(text:match("^([%d.]+) *%%$") or ""), tonumber(text)
  return above and above / below or percent and percent / 100
    or plain and plain <= 1 and plain or nil
end

---A setting is a key of the service, or else the variable of that meaning in its `env`.
---@param service e2c.Service
---@param key string
---@return string? text
---@return string name as the user wrote it
local function get_setting(service, key)
  local variable = service.env[VARIABLES[key]]
  if service.params[key] or variable == nil then
    return service.params[key], key
  end
  return tostring(variable), VARIABLES[key]
end

---@param service e2c.Service
function memory.check_keys(service)
  local function refuse(name, text)
    service:param_error(VARIABLES[name] and name or "env", ("'%s' %s"):format(name, text))
  end
  for key, variable in pairs(VARIABLES) do
    if service.params[key] and service.env[variable] then
      refuse(key, ("is also given as %s in 'env': keep one"):format(variable))
    end
  end
  local pinned, pinned_name = get_setting(service, "physmem_max")
  local fraction = pinned and parse_fraction(pinned)
  if fraction and (fraction <= 0 or fraction > MOST_PINNED) then
    refuse(pinned_name, "must be above 0 and at most 85% of a host's memory")
  elseif pinned and not fraction and not parse_size(pinned) then
    refuse(pinned_name, "must be a size such as 16G, or a share such as 80%")
  end
  local heap, heap_name = get_setting(service, "heap")
  if heap and heap:lower() ~= "max" and not parse_size(heap) then
    refuse(heap_name, "must be a size such as 512M or 2G, or max")
  end
end

---GASNet gives every rank the master's environment, so the smallest host sets the one value.
---@param service e2c.Service
---@param job e2c.Job
---@return integer mebibytes
local function get_pinned_bytes(service, job)
  local smallest = 1
  for i, facts in ipairs(job.facts) do
    smallest = facts.memory_bytes < job.facts[smallest].memory_bytes and i or smallest
  end
  local has = job.facts[smallest].memory_bytes / MIB
  local text, name = get_setting(service, "physmem_max")
  local fraction = not text and USUALLY_PINNED or parse_fraction(text)
  local pinned = fraction and math.floor(has * fraction) or parse_size(text)
  if pinned > has * MOST_PINNED then
    service:fail(("%s: '%s' is %s, over 85%% of its %d MiB of memory"):format(
      service.hosts[smallest].name, name, text, has // 1),
      ("lower it to %dM"):format(has * MOST_PINNED // 1))
  end
  return pinned
end

---@param service e2c.Service
---@param job e2c.Job
---@param pinned integer
---@return integer mebibytes the largest heap that fits on every host
---@return string limit what keeps it from being larger
local function get_max_heap(service, job, pinned)
  local largest, reason = math.maxinteger, ""
  local function consider(i, what, mebibytes)
    local heap = math.floor(mebibytes * HEAP_SHARE / job.counts[i])
    if heap < largest then
      largest, reason = heap, ("%s: its %d ranks share the %d MiB of %s"):format(
        service.hosts[i].name, job.counts[i], mebibytes, what)
    end
  end
  for i, facts in ipairs(job.facts) do
    consider(i, "GASNET_PHYSMEM_MAX", pinned)
    if job.counts[i] > 1 and facts.shm_bytes then
      consider(i, "/dev/shm", facts.shm_bytes // MIB)
    end
  end
  return largest, reason
end

---Raises, naming the node, when what was asked for does not fit.
---@param service e2c.Service
---@param job e2c.Job
---@return integer pinned GASNET_PHYSMEM_MAX, in MiB
---@return integer heap of one rank, in MiB
function memory.budget(service, job)
  local pinned = get_pinned_bytes(service, job)
  local largest, reason = get_max_heap(service, job, pinned)
  local text = get_setting(service, "heap")
  local heap = not text and math.min(USUAL_HEAP, largest) or parse_size(text) or largest
  if heap > largest or heap < 1 then
    service:fail(("%s, so a rank's heap can be %dM at most"):format(reason, largest),
                 "lower 'heap' or 'ranks_per_node'")
  end
  return pinned, heap
end

return memory

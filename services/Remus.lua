-- Memory and compute nodes for programs on the Remus RDMA library: see docs/remus.md. Remus checks
-- no range and hangs on most mistakes, so its rules are checked here, when planning.

local MAX_ID = 65535
local MIB = 1 << 20

---@class remus.Flag
---@field default? integer|string a flag without one is required
---@field max? integer the least is 1
---@field choices? string[]

---@type table<string, remus.Flag>
local FLAGS = {
  ["mn-port"] = { max = 65535 },
  ["cn-threads"] = { max = 65535 },
  ["seg-size"] = { default = 20, max = 47 },
  ["segs-per-mn"] = { default = 2, max = 65535 },
  ["qp-lanes"] = { default = 2, max = 65535 },
  ["qp-sched-pol"] = { default = "RAND", choices = { "RAND", "RR", "MOD", "ONE_TO_ONE" } },
  ["alloc-pol"] = { default = "GLOBAL-RR",
                    choices = { "RAND", "GLOBAL-RR", "GLOBAL-MOD", "LOCAL-RR", "LOCAL-MOD" } },
  ["cn-thread-bufsz"] = { default = 20, max = 47 },
  ["cn-ops-per-thread"] = { default = 8, max = 65535 },
  ["cn-wrs-per-seq"] = { default = 16, max = 65535 },
}

---@type table<string, string>
local DERIVED = {
  ["node-id"] = "each node's position",
  ["first-mn-id"] = "memory_nodes, and is always 0", ["last-mn-id"] = "memory_nodes",
  ["first-cn-id"] = "compute_nodes", ["last-cn-id"] = "compute_nodes",
}

---@param map table
---@return string[]
local function sorted_keys(map)
  local keys = {} ---@type string[]
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys, function(a, b) return tostring(a) < tostring(b) end)
  return keys
end

---@param service e2c.Service
---@return integer memory, integer compute
local function get_role_counts(service)
  local memory = service.params.memory_nodes
  return memory, service.params.compute_nodes or math.max(#service.hosts - memory, 1)
end

---@param service e2c.Service
---@param name string one of FLAGS
---@return any value an integer for a numeric flag, or nil if that is not one
local function get_setting(service, name)
  local value = service.params.args[name]
  if value == nil or FLAGS[name].choices then
    return value or FLAGS[name].default
  end
  return tostring(value):match("^%d+$") and math.tointeger(tonumber(value)) or nil
end

-- Programs add their own flags, so only a name one edit away from a Remus flag is reported.
---@param name string
---@return string?
local function find_similar_flag(name)
  local normalized = name:lower():gsub("_", "-")
  for _, known in ipairs(sorted_keys(FLAGS)) do
    for i = 1, #known + 1 do
      local head = known:sub(1, i - 1)
      for _, rest in ipairs{ known:sub(i), known:sub(i + 1) } do
        if normalized == head .. rest
            or normalized:sub(1, i - 1) .. normalized:sub(i + 1) == head .. rest then
          return known
        end
      end
    end
  end
end

---@param service e2c.Service
---@param name string
---@return string? fault
local function find_value_error(service, name)
  local flag, value = FLAGS[name], get_setting(service, name)
  local user_args = tostring(service.params.args[name])
  if not flag.choices then
    return not (value and value >= 1 and value <= flag.max)
      and ("must be a whole number from 1 to %d, not %s"):format(flag.max, user_args) or nil
  end
  for _, choice in ipairs(flag.choices) do
    if choice == service.params.args[name] then
      return nil
    end
  end
  return ("must be one of %s, not %s"):format(table.concat(flag.choices, ", "), user_args)
end

---@param service e2c.Service
---@param name any a key of args
---@return string? fault
local function find_argument_error(service, name)
  local value = service.params.args[name]
  if type(name) ~= "string" or not name:match("^%w[%w_.-]*$") then
    return "is not a flag's name: write it without its dashes, as in cn-threads"
  elseif DERIVED[name] then
    return "cannot be given: it follows from " .. DERIVED[name]
  elseif type(value) == "table" then
    return "must be one value, not a list or a map"
  elseif FLAGS[name] then
    return find_value_error(service, name)
  elseif tostring(value):match("^%-") then
    return "cannot begin with '-', which Remus would take for a flag"
  end
end

---@param service e2c.Service
---@param refuse fun(key: string, text: string)
local function check_arguments(service, reject)
  local args = service.params.args
  for _, name in ipairs(sorted_keys(args)) do
    local fault = find_argument_error(service, name)
    local suggestion = not fault and not FLAGS[name] and find_similar_flag(name)
    if fault then
      reject("args." .. tostring(name), ("'%s' %s"):format(name, fault))
    elseif suggestion then
      service:warn(("Remus has no flag '%s', and aborts unless the program adds it. Did you mean "
        .. "'%s'?"):format(name, suggestion))
    end
  end
  for _, name in ipairs(sorted_keys(FLAGS)) do
    if args[name] == nil and not FLAGS[name].default then
      reject("args", ("Remus requires '%s' in args"):format(name))
    end
  end
end

---@param service e2c.Service
---@param refuse fun(key: string, text: string)
local function check_counts(service, reject)
  local memory, compute = get_role_counts(service)
  for _, role in ipairs{ { "memory_nodes", memory }, { "compute_nodes", compute } } do
    if role[2] > #service.hosts then
      reject(role[1], ("%s is %d, but the quantity is %d"):format(role[1], role[2], #service.hosts))
    end
  end
  if #service.hosts > MAX_ID + 1 then
    reject("quantity", ("Remus's ids have 16 bits: it takes at most %d nodes"):format(MAX_ID + 1))
  end
end

---@param service e2c.Service
---@param refuse fun(key: string, text: string)
local function check_combinations(service, reject)
  local memory, compute = get_role_counts(service)
  local policy = get_setting(service, "alloc-pol")
  if policy:match("^LOCAL") and (memory < #service.hosts or compute < #service.hosts) then
    reject("args.alloc-pol", ("alloc-pol %s needs every node in both roles: set memory_nodes and "
      .. "compute_nodes to %d"):format(policy, #service.hosts))
  end
  local lanes, threads = get_setting(service, "qp-lanes"), get_setting(service, "cn-threads")
  if get_setting(service, "qp-sched-pol") == "ONE_TO_ONE" and lanes < threads then
    reject("args.qp-sched-pol", ("qp-sched-pol ONE_TO_ONE needs a lane for each thread, but "
      .. "qp-lanes is %d and cn-threads is %d"):format(lanes, threads))
  end
  local port = get_setting(service, "mn-port")
  local swapped = (port & 0xff) << 8 | port >> 8
  if swapped < 1024 then
    service:warn(("Remus swaps the bytes of mn-port, so %d is port %d, which needs root")
      :format(port, swapped))
  end
end

---@param service e2c.Service
---@return boolean
local function check_rules(service)
  local is_sound = true
  local function reject(key, text)
    is_sound = false
    service:param_error(key, text)
  end
  check_counts(service, reject)
  check_arguments(service, reject)
  if is_sound then
    check_combinations(service, reject)
  end
  return is_sound
end

---@param service e2c.Service
---@return string
local function create_shared_arguments(service)
  local memory, compute = get_role_counts(service)
  local words = { "--first-mn-id", 0, "--last-mn-id", memory - 1,
                  "--first-cn-id", #service.hosts - compute, "--last-cn-id", #service.hosts - 1 }
  for _, name in ipairs(sorted_keys(service.params.args)) do
    local value = service.params.args[name]
    if value then
      words[#words + 1] = "--" .. name
    end
    if type(value) ~= "boolean" then
      words[#words + 1] = service:quote(value)
    end
  end
  return table.concat(words, " ")
end

---@param service e2c.Service
local function assign(service)
  if not check_rules(service) then
    return
  end
  local hosts, shared = service.hosts, create_shared_arguments(service)
  local memory, compute = get_role_counts(service)
  local extras = {} ---@type table[]
  for i = 1, #hosts do
    extras[i] = { node_id = i - 1, remus_args = ("--node-id %d %s"):format(i - 1, shared) }
  end
  local function register(role, first, last)
    service:register{ sub_service = role, hosts = table.move(hosts, first, last, 1, {}),
                      extra = table.move(extras, first, last, 1, {}) }
  end
  register("memory", 1, memory)
  register("compute", #hosts - compute + 1, #hosts)
  if memory + compute < #hosts then
    register("idle", memory + 1, #hosts - compute)
    service:warn(("%d of the nodes have neither role, and Remus just exits there")
      :format(#hosts - memory - compute))
  end
  if service.params.require_rdma then
    service:expect_rdma()
  end
end

-- In floating point, since absurd settings would wrap an integer.
---@param service e2c.Service
---@return table<string, {segments: number, registered: number, locked: number}> by host name
local function compute_memory_requirements(service)
  local memory, compute = get_role_counts(service)
  local segments = get_setting(service, "segs-per-mn") * 2 ^ get_setting(service, "seg-size") + MIB
  local buffers = 2 ^ get_setting(service, "cn-thread-bufsz")
  local thread_bytes = 2 ^ get_setting(service, "cn-thread-bufsz")
  while buffers < get_setting(service, "cn-threads") * thread_bytes do
    buffers = buffers * 2
  end
  local connections = get_setting(service, "qp-lanes") * memory
  local requirements = {}
  for i, host in ipairs(service.hosts) do
    local served = i <= memory and segments or 0
    local local_bytes = i > #service.hosts - compute and buffers or 0
    requirements[host.name] = { segments = served, registered = served + local_bytes,
                         locked = served + local_bytes * connections }
  end
  return requirements
end

-- With any huge pages reserved, Remus maps all it registers on them, and has no fallback.
---@param service e2c.Service
---@param needs table<string, {registered: number}>
local function check_huge_pages(service, requirements)
  for _, result in ipairs(service:run(service.hosts, { "cat", "/proc/meminfo" })) do
    local function field(name)
      return tonumber(result.stdout:match(name .. ":%s*(%d+)")) or 0
    end
    local free = field("HugePages_Free") * field("Hugepagesize") * 1024
    local needed = requirements[result.host.name].registered
    if field("HugePages_Total") > 0 and free < needed then
      service:fail(("%s has %.0f MiB of huge pages free, and Remus would map %.0f MiB on them")
        :format(result.host.name, free / MIB, needed / MIB),
        "raise vm.nr_hugepages, or set it to 0")
    end
  end
end

---@param service e2c.Service
---@param ports e2c.RdmaPort[]
local function add_names(service, ports)
  local names = {} ---@type table<string, string>
  for i, host in ipairs(service.hosts) do
    if service.params.require_rdma and not ports[i].address then
      service:fail(("the RDMA port %s:%d of %s has no IP address, which Remus needs")
        :format(ports[i].device, ports[i].port, host.name),
        "give it one in prepare; on InfiniBand, load ib_ipoib first")
    end
    names["node" .. (i - 1)] = ports[i].address or host.address
  end
  service:add_names(service.hosts, names)
end

-- The names are also available to `prepare`, unless that must first bring the ports up.
---@param service e2c.Service
local function deploy(service)
  local options = { port = service.params.rdma_port, verify = false }
  local ports = service:check_rdma(service.hosts, options)
  for _, port in ipairs(ports) do
    if service.params.require_rdma and not port.address then
      return
    end
  end
  add_names(service, ports)
end

---@param service e2c.Service
local function before_launch(service)
  if not service.params.require_rdma then
    return deploy(service)
  end
  local requirements = compute_memory_requirements(service)
  local ports = service:check_rdma(service.hosts, {
    port = service.params.rdma_port,
    register_bytes = function(host) return requirements[host.name].registered end,
    memlock_bytes = function(host) return requirements[host.name].locked end,
  })
  check_huge_pages(service, requirements)
  add_names(service, ports)
  local memory, compute = get_role_counts(service)
  for i, port in ipairs(ports) do
    local host = service.hosts[i]
    service:log(("node%d is %s: %s:%d, %s, MTU %d, %s"):format(i - 1, host.name, port.device,
      port.port, port.link_layer, port.mtu, port.address))
    local has_both_roles = i <= memory and i > #ports - compute
    if has_both_roles and port.link_layer == "ethernet" and port.mtu < 4096 then
      service:warn(("%s has both roles, and Remus fixes its loopback MTU at 4096, "
        .. "above the port's %d: it may need jumbo frames"):format(host.name, port.mtu))
    end
  end
end

---@type e2c.Plugin
return {
  params = {
    memory_nodes = { type = "integer", min = 1, default = 1,
                     help = "how many of the first nodes serve memory" },
    compute_nodes = { type = "integer", min = 1,
                      help = "how many of the last nodes compute; by default the rest" },
    args = { type = "map", default = {}, help = "Remus's other flags, without dashes" },
    rdma_port = { type = "string",
                  help = "which port, of several: mlx5_0, mlx5_0:1, 1 or a network device" },
    require_rdma = { type = "boolean", default = true, help = "false skips the RDMA check" },
  },
  assign = assign,
  deploy = deploy,
  before_launch = before_launch,
}

-- The MPI plugin's `trace` and `replay`. Nodes have MPI but not e2c, so the recorder and the
-- replayer are sent to them, into a directory that has the same path on all.

local nodes = require("nodes")
local ranks = require("ranks")
local scalars = require("scalars")

local tracing = {}

local LIBRARY, REPLAYER = "libe2c-trace-%s.so", "e2c-replay-%s"

---@param own table<string, e2c.Param>
---@return table<string, e2c.Param> own with the keys for traces
function tracing.params(extra)
  extra.trace = { type = "boolean", default = false,
                help = "record each job's MPI calls, into the result directory" }
  extra.replay = { help = "a trace in the artifacts directory, to run in place of a program; "
    .. "or true, for _self.replay alone" }
  extra.replay_compute = { help = "the time between replayed calls: recorded, none, or a factor" }
  return extra
end

---@param own table<string, string>
---@return table<string, string> own with the fields of `_self` for traces
function tracing.vars(extra)
  extra.traces =
    "with trace, on the master, the directory that gets trace-1.e2ct, trace-2.e2ct, ..."
  extra.replay = "with replay, on the master, the command that replays the trace named after it"
  return extra
end

---@param service e2c.Service
---@return boolean
local function launcher_sets_ranks(service)
  for _, word in ipairs(service.params.launcher_args) do
    if tostring(word):match("^%-%-?np?%d*$") or tostring(word):match("^%-%-ntasks") then
      return true
    end
  end
  return false
end

---@param service e2c.Service
---@param total? integer the job's ranks, which without `ranks_per_node` only the nodes can tell
local function check_replayed(service, total)
  local name = service.params.replay
  local trace = service:check_trace(name)
  if trace.fault then
    service:param_error("replay", trace.fault)
  end
  if trace.omitted then
    service:report_incomplete(("%s lacks calls to %s, so its replay takes too little time"):format(
      name, table.concat(trace.omitted, ", ")))
  end
  if not total or not trace.ranks or total == trace.ranks or launcher_sets_ranks(service) then
    return
  end
  local nodes_divide = trace.ranks % #service.hosts == 0
  service:param_error("replay",
                      ("%s was recorded on %d rank%s, but this service has %d"):format(
                        name, trace.ranks, trace.ranks == 1 and "" or "s", total),
                      nodes_divide and "set ranks_per_node to " .. trace.ranks // #service.hosts
                        or "quantity times ranks_per_node must be " .. trace.ranks)
end

---@param service e2c.Service
function tracing.check_keys(service)
  local replay, compute = service.params.replay, service.params.replay_compute
  if type(replay) == "string" then
    if replay == "" or replay:find("^/") or ("/" .. replay .. "/"):find("/../", 1, true)
      or replay:find("{{", 1, true) then
      service:param_error("replay", "'replay' must be a plain path within the artifacts directory",
                          "for a file on the master, set it to true and use _self.replay")
    elseif service.params.program then
      service:param_error("replay", "a trace runs in place of 'program', so give only one of them",
                          "for both, set 'replay' to true and use _self.replay")
    else
      local each = service.params.ranks_per_node
      check_replayed(service, each and each * #service.hosts)
    end
  elseif replay and replay ~= true then
    service:param_error("replay", "'replay' must be a file's name, or true")
  end
  local factor = tonumber(compute)
  if compute ~= nil and not replay then
    service:param_error("replay_compute", "'replay_compute' needs 'replay'")
  elseif compute ~= nil and compute ~= "recorded" and compute ~= "none"
    and not (factor and factor >= 0 and factor < math.huge) then
    service:param_error("replay_compute",
                        "'replay_compute' must be recorded, none, or a factor such as 0.5")
  end
end

---@param service e2c.Service
---@return boolean
local function is_used(service)
  return service.params.trace or service.params.replay and true or false
end

---The recorder and the replayer let ranks fall idle before MPI_Finalize, as MPICH needs over TCP.
---@param service e2c.Service
---@return boolean
function tracing.ends_jobs_safely(service)
  return service.params.trace or type(service.params.replay) == "string"
end

---The file on the master that names the directory, for the hooks of later commands.
---@param service e2c.Service
---@return string
local function get_marker_path(service)
  return ("%s/%s.traces"):format(service:facts(service.hosts[1])[1].folder, service.id)
end

---@param service e2c.Service
---@return string
local function get_directory(service)
  if not service.trace_folder then
    service.trace_folder = service:get(service.hosts[1], get_marker_path(service))[1]
  end
  return service.trace_folder
end

-- On nodes that share /tmp the directory already exists.
local MIRROR_DIRECTORY = nodes.shell .. [[
if mkdir -m 755 "$DIRECTORY"; then undo_at_end 'rm -rf "$DIRECTORY"'
else [ -O "$DIRECTORY" ] && [ ! -L "$DIRECTORY" ]; fi && mkdir -p "$DIRECTORY/recorded"
]]

---Makes the directory, and sends the trace to replay: only rank 0 reads it.
---@param service e2c.Service
function tracing.deploy(service)
  if not is_used(service) then
    return
  end
  local master = service.hosts[1]
  local directory = nodes.create_scratch_directory(service, master, "trace")
  service:run(service.hosts, MIRROR_DIRECTORY, { env = { DIRECTORY = directory } })
  service:put(master, get_marker_path(service), { content = directory })
  service.trace_folder = directory
  if type(service.params.replay) == "string" then
    check_replayed(service, ranks.inspect_nodes(service).total)
    service:put(master, directory .. "/replayed.e2ct",
                { src = service.params.replay, mode = "0644" })
  end
end

---@param service e2c.Service
---@param pattern string
---@param implementation string
---@return string path on the nodes
local function get_companion_path(service, pattern, implementation)
  return get_directory(service) .. "/" .. pattern:format(implementation)
end

---Adds what makes every rank record.
---@param service e2c.Service
---@param implementation string
---@param env table<string, any>
function tracing.add_environment(service, implementation, env)
  if service.params.trace then
    local library = get_companion_path(service, LIBRARY, implementation)
    env.LD_PRELOAD = env.LD_PRELOAD and env.LD_PRELOAD .. ":" .. library or library
    env.E2C_TRACE_FOLDER = get_directory(service) .. "/recorded"
  end
end

---Sets the variables, after ranks.publish.
---@param service e2c.Service
---@param implementation string
---@param launcher any[] the command, up to the program
function tracing.publish(service, implementation, launcher)
  local params, vars = service.params, {}
  if params.trace then
    vars.traces = get_directory(service) .. "/recorded"
  end
  if params.replay then
    vars.replay = ranks.format_command(service, ranks.extend({}, launcher, {
      get_companion_path(service, REPLAYER, implementation), "--results", "--compute",
      scalars.text(params.replay_compute or "recorded"),
    }))
  end
  if type(params.replay) == "string" then
    vars.launch = vars.replay .. " " .. service:quote(get_directory(service) .. "/replayed.e2ct")
  end
  if next(vars) then
    service:set_vars(service.hosts[1], vars)
  end
end

---The loader only warns of a library that it cannot preload, and the job would run unrecorded.
---@param service e2c.Service
---@param path string
local function check_architecture(service, path)
  for _, result in ipairs(service:run(service.hosts, { "ldd", path }, { check = false })) do
    if result.rc ~= 0 then
      service:fail(("%s: %s cannot be loaded: %s"):format(result.host.name, path,
                                                          nodes.get_failure_reason(result)),
                   "traces need nodes of the architecture that e2c was built for")
    end
  end
end

---Sends the parts for the MPI that the nodes have now.
---@param service e2c.Service
---@param implementation string
---@return string[] paths of those that were sent
function tracing.send(service, implementation)
  local paths = {} ---@type string[]
  for _, part in ipairs{ { "trace", LIBRARY }, { "replay", REPLAYER } } do
    local key, pattern = table.unpack(part)
    if service.params[key] then
      paths[#paths + 1] = get_companion_path(service, pattern, implementation)
      service:put(service.hosts, paths[#paths],
                  { companion = pattern:format(implementation), mode = "0755" })
      check_architecture(service, paths[#paths])
    end
  end
  return paths
end

---From here on, the lack of a trace is a violation.
---@param service e2c.Service
function tracing.record_launch(service)
  if service.params.trace then
    service:put(service.hosts[1], get_directory(service) .. "/launched", { content = "" })
  end
end

-- Prints "launched" if a launch began, and the name of each trace.
local LIST = [[cd "$1" || exit 0; ls -d launched 2>/dev/null; ls recorded]]

---Brings the traces into the result directory. Rank 0 writes them, on the master unless
---`launcher_args` put it elsewhere.
---@param service e2c.Service
function tracing.collect(service)
  if not service.params.trace then
    return
  end
  local directory, was_launched, saved = get_directory(service), false, {}
  for _, host in ipairs(service.hosts) do
    local listing = service:run(host, { "sh", "-c", LIST, "sh", directory })[1].stdout
    was_launched = was_launched or listing:find("^launched\n") ~= nil
    for name in listing:gmatch("(trace%-%d+%.e2ct)\n") do
      local dest = ("services/%s/%s"):format(service.id:gsub("/", "_"), name)
      saved[#saved + 1] = service:get(host, directory .. "/recorded/" .. name, dest)[1]
      service:log("saved the trace " .. dest)
    end
    if saved[1] then
      return
    end
  end
  if was_launched then
    service:report_incomplete("no trace was written: a job must be started with _self.launch or "
      .. "_self.launcher, be linked with MPI dynamically, and reach MPI_Finalize on every rank")
  end
end

return tracing

-- The checks before a parallel launch. A launcher shows these faults as a hang, or as an error that
-- names no node; here they are collected from all nodes and reported together.

local nodes = require("nodes")
local ranks = require("ranks")

local LIBRARY_HINT = "install the library in prepare, or give its directory as "
  .. "LD_LIBRARY_PATH in the service's env"
local SSH = "ssh -o BatchMode=yes -o ConnectTimeout=20 -o LogLevel=ERROR"

-- Prints "ADDRESS REASON" for each argument that cannot be logged in to, trying 32 at a time.
local REACH = [[
n=0
for address; do
  (why=$(]] .. SSH .. [[ -n "$address" true 2>&1) || echo "$address" $why) &
  n=$((n + 1)); [ $((n % 32)) != 0 ] || wait
done
wait
]]

-- `inspect NAME` prints a line "fault TEXT" for each cause that keeps a program from starting, and
-- a line "library" if a shared library is among them.
local INSPECT = [[
inspect() {
  case $1 in */*) path=$1 ;; *) path=$(command -v "$1") ;; esac
  if [ -z "$path" ]; then echo "fault $1 is not in PATH ($PATH)"; return 1; fi
  if [ ! -e "$path" ]; then echo "fault $1 does not exist"; return 1; fi
  if [ ! -f "$path" ] || [ ! -x "$path" ]; then echo "fault $1 is not executable"; return 1; fi
  LC_ALL=C ldd "$path" 2>&1 | while read -r first rest; do
    case $rest in
    "=> not found") echo library; echo "fault $1 needs the library $first, which is not found" ;;
    *"not found"*) echo library; echo "fault $1 needs another version of a library: $rest" ;;
    "error while loading"*) echo "fault $1 cannot be loaded: $rest" ;;
    esac
  done
}
]]

-- A login's limit is often lower than that of the agent, which the RDMA check sees.
local MEMLOCK = [[
limit=$(ulimit -H -l) needed=%d
[ "$limit" = unlimited ] || [ "$limit" -ge $needed ] || echo "fault a rank may lock $limit KiB" \
  "and needs $needed: raise memlock in /etc/security/limits.conf, or lower 'heap'"]]

---@class e2c.Preflight
---@field ssh? boolean the ranks are started through SSH
---@field slurm? boolean or by srun
---@field everywhere? string[] programs that each node needs
---@field on_master? string[] programs that only the master needs
---@field memlock_bytes? integer what a rank must be allowed to lock
---@field faults? string[] those that the caller has found on the master

---@param service e2c.Service
---@param needs e2c.Preflight
---@param is_master boolean
---@return string
local function create_script(service, requirements, is_master)
  local lines = { INSPECT }
  if next(service.env) then
    lines[#lines + 1] = "export "
      .. ranks.format_command(service, ranks.format_assignments(service.env))
  end
  local programs = ranks.extend({}, requirements.everywhere or {})
  if is_master then
    ranks.extend(programs, requirements.on_master or {}, { requirements.slurm and "srun" or nil })
  end
  for _, name in ipairs(programs) do
    lines[#lines + 1] = "inspect " .. service:quote(name)
  end
  if requirements.memlock_bytes then
    lines[#lines + 1] = MEMLOCK:format(requirements.memlock_bytes // 1024)
  end
  if service.params.program then
    lines[#lines + 1] = ('inspect %s && echo "sum $(cksum < "$path")"'):format(
      service:quote(service.params.program))
  end
  return table.concat(lines, "\n") .. "\nexit 0\n"
end

---@param service e2c.Service
---@return table<string, string> reasons by the address that the master cannot log in to
local function find_unreachable(service)
  local command, reasons = { "sh", "-c", REACH, "sh" }, {}
  for _, host in ipairs(service.hosts) do
    command[#command + 1] = host.address
  end
  for address, why in service:run(service.hosts[1], command)[1].stdout:gmatch("(%S+) ?([^\n]*)") do
    reasons[address] = why:gsub("%s+$", "")
  end
  return reasons
end

---Each node looks at itself through SSH, whose PATH and libraries are those that a rank will get.
---@param service e2c.Service
---@param needs e2c.Preflight
---@param refused table<string, string>
---@return e2c.Result[]
local function inspect_nodes(service, requirements, login_errors)
  return service:run(service.hosts, function(host)
    local script = create_script(service, requirements, host.name == service.hosts[1].name)
    if not requirements.ssh or login_errors[host.address] then
      return script
    end
    return ("printf %%s %s | %s %s sh"):format(service:quote(script), SSH,
                                               service:quote(host.address))
  end, { check = false, timeout = 120 })
end

---@param service e2c.Service
---@param results e2c.Result[]
local function compare_programs(service, results)
  local expected, others = results[1].stdout:match("sum ([^\n]+)"), {}
  for _, result in ipairs(results) do
    if result.stdout:match("sum ([^\n]+)") ~= expected then
      others[#others + 1] = result.host.name
    end
  end
  if #others > 0 then
    service:warn(("%s on %s is not the same file as on %s"):format(
      service.params.program, table.concat(others, ", "), results[1].host.name))
  end
end

---Raises with a line for each fault, which begins with its node.
---@param service e2c.Service
---@param needs e2c.Preflight
return function(service, requirements)
  local master, faults, lacks_library = service.hosts[1], {}, false
  local function blame(host, text)
    faults[#faults + 1] = host.name .. ": " .. text
  end
  for _, text in ipairs(requirements.faults or {}) do
    blame(master, text)
  end
  if requirements.slurm and service:run(master, "echo ${SLURM_JOB_ID-}")[1].stdout == "\n" then
    blame(master, "'spawner: pmi' needs a Slurm job, and SLURM_JOB_ID is not set")
  end
  local login_errors = requirements.ssh and find_unreachable(service) or {}
  local results = inspect_nodes(service, requirements, login_errors)
  for _, result in ipairs(results) do
    local host = result.host
    if login_errors[host.address] then
      blame(host, ("SSH from %s fails: %s"):format(master.name, login_errors[host.address]))
    elseif result.rc ~= 0 then
      blame(host, (requirements.ssh and "SSH to itself fails: " or "cannot be checked: ")
                    .. nodes.get_failure_reason(result))
    end
    for text in ("\n" .. result.stdout):gmatch("\nfault ([^\n]+)") do
      blame(host, text)
    end
    lacks_library = lacks_library or ("\n" .. result.stdout):find("\nlibrary\n") ~= nil
  end
  if #faults > 0 then
    local text = table.concat(faults, "\n")
    service:fail("the job cannot start:\n" .. text, lacks_library and LIBRARY_HINT or nil)
  end
  compare_programs(service, results)
end

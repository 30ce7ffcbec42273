-- Helpers shared by the MPI and UPCXX plugins: ranks on nodes, their environment, and command
-- lines.

local scalars = require("scalars")

local ranks = {}

---@class e2c.Job
---@field master e2c.Host where the launch command is run
---@field counts integer[] the ranks of each host
---@field total integer
---@field facts table[] each host's
---@field share_kernel boolean as local nodes do: they then share processors and memory too
---@field slurm_names string[] each host's name for Slurm
---@field is_overcommitted boolean a host has more ranks than Slurm has CPUs there

-- Tasks run inside the agents' job step, whose own settings srun would take from these.
local STEP_VARIABLES = { "SLURM_NTASKS_PER_NODE", "SLURM_NNODES", "SLURM_JOB_NUM_NODES",
                         "SLURM_MPI_TYPE", "SLURM_CPU_BIND", "SLURM_CPU_BIND_TYPE",
                         "SLURM_CPU_BIND_LIST", "SLURM_CPU_BIND_VERBOSE" }

---@param own table<string, e2c.Param>
---@return table<string, e2c.Param> own with the keys that both plugins have
function ranks.params(extra)
  extra.program = { type = "string",
                    help = "the program's path on the nodes, once prepare is done" }
  extra.args = { help = "the program's arguments: a list of words, or a piece of a shell line" }
  extra.ranks_per_node = { type = "integer", min = 1, help = "one for each core when left out" }
  extra.launcher_args = { type = "list", default = {}, help = "more words for the launcher" }
  extra.rdma_port = { type = "string", help = "the RDMA port to check, where there are several" }
  return extra
end

---@param own table<string, string>
---@return table<string, string> own with the fields of `_self` that both plugins set
function ranks.vars(extra)
  extra.launch = "on the master, the command that starts the job"
  extra.launcher = "on the master, that command without the program"
  extra.hostfile = "on the master, the host file's path"
  extra.ranks = "how many the job has"
  extra.node_ranks = "how many this node has"
  return extra
end

---@param list any[]
---@param ... any[]
---@return any[] list with the others' items added
function ranks.extend(list, ...)
  for _, more in ipairs{ ... } do
    table.move(more, 1, #more, #list + 1, list)
  end
  return list
end

---@param env table<string, any>
---@return string[] assignments NAME=value, sorted
function ranks.format_assignments(env)
  local words = {} ---@type string[]
  for name, value in pairs(env) do
    words[#words + 1] = name .. "=" .. scalars.text(value)
  end
  table.sort(words)
  return words
end

---@param service e2c.Service
---@param words any[]
---@return string
function ranks.format_command(service, words)
  local quoted = {} ---@type string[]
  for i, word in ipairs(words) do
    quoted[i] = service:quote(scalars.text(word))
  end
  return table.concat(quoted, " ")
end

---@param service e2c.Service
local function check_keys(service)
  local params = service.params
  for name, value in pairs(service.env) do
    if not tostring(name):match("^[%a_][%w_]*$") then
      service:param_error("env", ("'%s' cannot be the name of a variable"):format(name))
    elseif type(value) == "table" or tostring(value):find("\n") then
      service:param_error("env", ("the variable %s must be one line of text"):format(name))
    end
  end
  scalars.check_list(service, "args")
  scalars.check_list(service, "launcher_args")
  if params.args ~= nil and not params.program then
    service:param_error("args", "'args' needs 'program'")
  end
  if params.program and params.program:find("{{", 1, true) then
    service:param_error("program", "'program' is a plain path on the nodes, and not a template")
  end
end

---Checks the shared keys, and makes the first node `master` and the others `worker`.
---@param service e2c.Service
function ranks.assign(service)
  check_keys(service)
  service:register{ sub_service = "master", hosts = { service.hosts[1] } }
  if #service.hosts > 1 then
    service:register{ sub_service = "worker",
                      hosts = table.move(service.hosts, 2, #service.hosts, 1, {}) }
  end
end

---@param service e2c.Service
---@return e2c.Job
function ranks.inspect_nodes(service)
  local job = { master = service.hosts[1], facts = service:facts(service.hosts), counts = {},
                total = 0, share_kernel = false, slurm_names = {}, is_overcommitted = false }
  local kernels = {} ---@type table<string, boolean>
  local identify = 'cat /proc/sys/kernel/random/boot_id; echo "${SLURMD_NODENAME:-$(uname -n)}"'
    .. '; echo "cpus=${SLURM_CPUS_ON_NODE-}"'
  for i, result in ipairs(service:run(service.hosts, identify)) do
    local kernel, name = result.stdout:match("^(%S*)%s*([^.%s]*)")
    job.share_kernel = job.share_kernel or kernels[kernel] == true
    kernels[kernel] = true
    job.slurm_names[i] = name
    job.counts[i] = service.params.ranks_per_node or job.facts[i].cores
    job.total = job.total + job.counts[i]
    local cpus = tonumber(result.stdout:match("cpus=(%d*)")) or job.facts[i].cores
    job.is_overcommitted = job.is_overcommitted or job.counts[i] > cpus
  end
  return job
end

---Writes the host file on the master.
---@param service e2c.Service
---@param job e2c.Job
---@param format string a line, from an address and a number of ranks
---@return string path
function ranks.write_hostfile(service, job, format)
  local lines = {} ---@type string[]
  for i, host in ipairs(service.hosts) do
    lines[i] = format:format(host.address, job.counts[i]) .. "\n"
  end
  local path = ("%s/%s.hosts"):format(job.facts[1].folder, service.id)
  service:put(job.master, path, { content = table.concat(lines) })
  return path
end

---@param job e2c.Job
---@return any[] words srun, placing the ranks inside the Slurm job that holds the nodes
function ranks.srun(job)
  local names = {} ---@type string[]
  for i, name in ipairs(job.slurm_names) do
    for _ = 1, job.counts[i] do
      names[#names + 1] = name
    end
  end
  local words = { "env" }
  for _, variable in ipairs(STEP_VARIABLES) do
    ranks.extend(words, { "-u", variable })
  end
  return ranks.extend(words, {
    "srun", "--overlap", "--export=ALL", "--kill-on-bad-exit=1", "--distribution=arbitrary",
    "--nodelist=" .. table.concat(names, ","), "-n", job.total,
  }, job.is_overcommitted and { "--overcommit" } or {})
end

---Sets the variables. Only the master has the commands, so that a job cannot be started twice.
---@param service e2c.Service
---@param job e2c.Job
---@param hostfile string
---@param words any[] the command, up to the program
function ranks.publish(service, job, hostfile, words)
  local program, args = service.params.program, service.params.args
  local launcher = ranks.format_command(service, words)
  local launch = program and launcher .. " " .. service:quote(program) or launcher
  if args ~= nil then
    args = type(args) == "table" and ranks.format_command(service, args)
      or scalars.text(args):gsub("%s+$", "")
    launch = launch .. " " .. args
  end
  service:set_vars(job.master, { launch = launch, launcher = launcher, hostfile = hostfile })
  for i, host in ipairs(service.hosts) do
    service:set_vars(host, { ranks = job.total, node_ranks = job.counts[i] })
  end
end

return ranks

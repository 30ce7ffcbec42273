-- A UPC++ job, or any other on GASNet. The first node is `master`, and runs `_self.launch`.

local memory = require("gasnet_memory")
local mpirun = require("mpirun")
local nodes = require("nodes")
local preflight = require("preflight")
local ranks = require("ranks")

local USUAL_SPAWNERS = { mpi = "mpi", smp = "none" }
local RANK_VARIABLES = { openmpi = "OMPI_COMM_WORLD_RANK", mpich = "PMI_RANK" }

local CREATE_DIRECTORY = nodes.shell .. [[
remove() { rm -rf "$DIRECTORY"; }
if mkdir -m 700 "$DIRECTORY" 2>/dev/null; then undo_at_end remove; fi
[ -O "$DIRECTORY" ] && [ ! -h "$DIRECTORY" ] ||
  { echo "cannot make the directory $DIRECTORY" >&2; exit 1; }
]]

---@param service e2c.Service
---@return "ssh"|"mpi"|"pmi"|"none"
local function get_spawner(service)
  return service.params.spawner or USUAL_SPAWNERS[service.params.conduit] or "ssh"
end

---@param service e2c.Service
---@param job e2c.Job
---@return string servers a host for each rank, which the udp conduit needs and the others allow
local function format_ssh_servers(service, job)
  local servers = {} ---@type string[]
  for i, host in ipairs(service.hosts) do
    servers[i] = host.address:rep(job.counts[i], ",")
  end
  return table.concat(servers, ",")
end

---gasnetrun splits this at spaces, with no shell, and insists on filling in the count itself.
---@param words any[] a launcher's command
---@param job e2c.Job
---@return string
local function format_gasnetrun_template(words, job)
  local template = {} ---@type string[]
  for i, word in ipairs(words) do
    template[i] = word == job.total and "%N" or word
  end
  return table.concat(template, " ") .. " %C"
end

---The variables that tell GASNet how to start the ranks.
---@param service e2c.Service
---@param job e2c.Job
---@param mpi? e2c.Mpi
---@param hostfile string
---@return table<string, any>
local function create_spawn_environment(service, job, mpi, hostfile)
  local conduit, spawner = service.params.conduit, get_spawner(service)
  if conduit == "smp" then
    return { GASNET_PSHM_NODES = job.total }
  end
  local env = { GASNET_SSH_SERVERS = format_ssh_servers(service, job), GASNET_SSH_KEEPDUP = 1,
                GASNET_MASTERIP = job.master.address }
  local starter = spawner == "pmi" and ranks.srun(job) or nil
  if mpi then
    -- The service's own variables are left to `env`, which wraps the program.
    local settings = mpirun.environment(service, job, mpi, true)
    for name in pairs(service.env) do
      settings[name] = nil
    end
    starter = mpirun.command(job, mpi, hostfile, settings)
  end
  if conduit == "udp" then
    env.GASNET_SPAWNFN = starter and "C" or "S"
    env.GASNET_CSPAWN_CMD = starter and ranks.format_command(service, starter) .. " %C"
  else
    env[("GASNET_%s_SPAWNER"):format(conduit:upper())] = spawner
    env[mpi and "MPIRUN_CMD" or "PMIRUN_CMD"] = starter and format_gasnetrun_template(starter, job)
  end
  return env
end

---GASNet hands the launcher's variables to its own getenv alone, and its udp spawner garbles quotes
---in a command. So each rank starts through a script that sets them, at one path on every node.
---@param service e2c.Service
---@param job e2c.Job
---@param env table<string, any>
---@return string path
local function write_wrapper(service, job, env)
  local directory = ("/tmp/e2c-ranks%s-%s"):format(job.facts[1].folder:gsub("%W+", "-"),
                                                (service.id:gsub("%W+", "-")))
  service:run(service.hosts, CREATE_DIRECTORY, { env = { DIRECTORY = directory } })
  local script = ('#!/bin/sh\nexport %s\nexec "$@"\n'):format(
    ranks.format_command(service, ranks.format_assignments(env)))
  service:put(service.hosts, directory .. "/rank", { content = script, mode = "0700" })
  return directory .. "/rank"
end

---Writes the host file and sets the variables.
---@param service e2c.Service
---@return e2c.Mpi? mpi with that spawner
---@return integer heap in MiB
local function configure_job(service)
  local params, job = service.params, ranks.inspect_nodes(service)
  local pinned, heap = memory.budget(service, job)
  local mpi = get_spawner(service) == "mpi" and mpirun.find(service) or nil
  local hostfile = ranks.write_hostfile(service, job,
                                        mpi and mpirun.HOST_LINE[mpi.implementation] or "%s")
  local env = create_spawn_environment(service, job, mpi, hostfile)
  local rank_env = { UPCXX_NETWORK = params.conduit, GASNET_MAX_SEGSIZE = heap .. "MB/P" }
  for name, value in pairs(service.env) do
    rank_env[name] = value
  end
  rank_env.GASNET_PHYSMEM_MAX, rank_env.UPCXX_SHARED_HEAP_SIZE = pinned .. "M", heap .. "MB"
  for name, value in pairs(rank_env) do
    env[name] = value
  end
  if env.GASNET_SPAWNFN == "C" then
    rank_env.GASNET_WORKER_RANK = mpi and RANK_VARIABLES[mpi.implementation] or "SLURM_PROCID"
  end
  ranks.publish(service, job, hostfile, ranks.extend(
    { "env" }, ranks.format_assignments(env), { params.launcher, "-np", job.total },
    params.launcher_args, { write_wrapper(service, job, rank_env) }))
  for _, host in ipairs(service.hosts) do
    service:set_vars(host, { physmem_max = pinned .. "M", heap = heap .. "M" })
  end
  return mpi, heap
end

---The conduit is chosen when a program is compiled, and GASNet leaves its name in the file.
---@param service e2c.Service
---@return string[] faults
local function check_conduit(service)
  local program, conduit = service.params.program, service.params.conduit
  local script = [[LC_ALL=C grep -a -o -m1 'GASNetConduitName: [A-Z]*' "$(command -v "$1")"]]
  local built = program and service:run(service.hosts[1], { "sh", "-c", script, "sh", program },
                                        { check = false })[1].stdout:match(": (%u+)")
  if built and built:lower() ~= conduit then
    return { ("%s is built for the %s conduit, but 'conduit' is %s"):format(
      program, built:lower(), conduit) }
  end
  return {}
end

---@param service e2c.Service
---@param heap integer in MiB
local function check_infiniband(service, heap)
  local options = { register_bytes = heap << 20, port = service.params.rdma_port }
  for i, port in ipairs(service:check_rdma(service.hosts, options)) do
    if port.link_layer == "ethernet" then
      service:fail(("%s: %s is RoCE, which the ibv conduit does not support"):format(
        service.hosts[i].name, port.device), "build for the udp, mpi or ucx conduit")
    end
  end
end

---@param service e2c.Service
local function check_keys(service)
  local conduit, spawner = service.params.conduit, service.params.spawner
  if conduit == "smp" and #service.hosts > 1 then
    service:param_error("conduit", "the smp conduit runs on one node: use udp, or a quantity of 1")
  elseif conduit == "smp" and spawner then
    service:param_error("spawner", "the smp conduit has no spawner")
  elseif conduit == "mpi" and spawner and spawner ~= "mpi" then
    service:param_error("spawner", "the mpi conduit needs the mpi spawner")
  end
  local args = service.params.args
  for _, word in ipairs(conduit == "udp" and type(args) == "table" and args or {}) do
    if tostring(word):find("'", 1, true) then
      service:param_error("args", "the udp conduit's spawner garbles an argument that holds a '",
                          "pass that text in 'env'")
    end
  end
  memory.check_keys(service)
end

---@type e2c.Plugin
return {
  params = ranks.params{
    conduit = { type = "string", choices = { "udp", "mpi", "ibv", "ucx", "ofi", "smp" },
                default = "udp", help = "the network that the program is compiled for" },
    spawner = { type = "string", choices = { "ssh", "mpi", "pmi" },
                help = "what starts the ranks; pmi runs srun inside a Slurm job" },
    launcher = { type = "string", default = "upcxx-run",
                 help = "upcxx-run, or GASNet's amudprun or gasnetrun_CONDUIT" },
    physmem_max = { type = "string", help = "what a host may pin: 16G, or 80% of its memory" },
    heap = { type = "string", help = "the shared heap of one rank: 512M, 2G or max" },
  },
  vars = ranks.vars{ physmem_max = "what each host may pin", heap = "the shared heap of one rank" },

  ---@param service e2c.Service
  assign = function(service)
    check_keys(service)
    ranks.assign(service)
    if service.params.conduit == "ibv" then
      service:expect_rdma()
    end
  end,

  ---@param service e2c.Service
  deploy = function(service)
    local spawner = get_spawner(service)
    if spawner == "ssh" or spawner == "mpi" then
      service:enable_ssh(service.hosts)
    end
    configure_job(service)
  end,

  ---@param service e2c.Service
  before_launch = function(service)
    local mpi, heap = configure_job(service)
    local spawner, pins_heap = get_spawner(service), service.params.conduit == "ibv"
    preflight(service, {
      memlock_bytes = pins_heap and heap << 20 or nil,
      ssh = spawner == "ssh" or spawner == "mpi", slurm = spawner == "pmi",
      everywhere = { mpi and mpi.path }, on_master = { service.params.launcher },
      faults = ranks.extend(check_conduit(service), mpi and mpi.faults or {}),
    })
    if pins_heap then
      check_infiniband(service, heap)
    end
    service:log(("ready, with a heap of %d MiB for each rank"):format(heap))
  end,
}

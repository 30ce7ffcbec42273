-- Finds Open MPI's or MPICH's mpirun, and writes its command line.

local ranks = require("ranks")

local mpirun = {}

---@class e2c.Mpi
---@field implementation "openmpi"|"mpich"
---@field path string
---@field may_hang_at_end boolean over TCP, in MPI_Finalize
---@field faults string[] why this mpirun should not start the program

local TITLES = { openmpi = "Open MPI", mpich = "MPICH" }

mpirun.HOST_LINE = { openmpi = "%s slots=%d", mpich = "%s:%d" }

---@param service e2c.Service
---@param script string
---@param ... string its arguments
---@return string stdout
local function run_on_master(service, script, ...)
  local command = ranks.extend({ "env" }, ranks.format_assignments(service.env),
                               { "sh", "-c", script, "sh", ... })
  return service:run(service.hosts[1], command, { check = false, timeout = 60 })[1].stdout
end

---@param service e2c.Service
---@return string? implementation the one whose library the program uses
local function detect_linked_mpi(service)
  local program = service.params.program
  local libraries = program and run_on_master(service, 'ldd "$(command -v "$1")"', program) or ""
  if libraries:find("libmpich") or libraries:find("libmpi%.so%.12") then
    return "mpich"
  end
  return libraries:find("libmpi%.so%.[24]0") and "openmpi" or nil
end

-- Prints the path and version of each argument that is a program, with a line "--" after each.
local VERSIONS = [[for name; do path=$(command -v "$name") || continue
echo "$path"; "$path" --version 2>&1; echo --; done]]

---@param service e2c.Service
---@param names string[]
---@param wanted? string
---@return string? path of the first that is the wanted kind, or else of the last
---@return string? implementation
---@return string version all that it says of itself
local function choose_launcher(service, names, requested)
  local path, kind, description = nil, nil, ""
  local output = run_on_master(service, VERSIONS, table.unpack(names))
  for each, version in output:gmatch("([^\n]+)(.-)\n%-%-\n") do
    path, description = each, version
    kind = version:find("HYDRA") and "mpich" or version:find("Open ?[MR][PT][IE]") and "openmpi"
    if kind == requested then
      break
    end
  end
  return path, kind or nil, description
end

---Under the other implementation's mpirun each process runs alone as rank 0, and nothing fails.
---@param service e2c.Service
---@param wanted? string an implementation; else the program's, or else mpirun's
---@param launcher? string
---@return e2c.Mpi
function mpirun.find(service, requested, launcher)
  local linked, faults = detect_linked_mpi(service), {}
  requested = requested or linked
  local names = launcher and { launcher } or { "mpirun", requested and "mpirun." .. requested }
  local path, kind, description = choose_launcher(service, names, requested)
  if requested and kind and kind ~= requested then
    faults[1] = ("%s is %s's, where %s is needed: install that, or set 'launcher'"):format(
      path, TITLES[kind], TITLES[requested])
  elseif linked and linked ~= requested then
    faults[1] = ("%s is linked with %s, but 'implementation' is %s"):format(
      service.params.program, TITLES[linked], requested)
  end
  return { implementation = requested or kind or "openmpi", path = path or names[1],
           faults = faults,
           may_hang_at_end = description:find("Version:%s+4%.[01].*ch4:ucx") ~= nil }
end

---@param service e2c.Service
---@return string? devices those of the experiment network, joined by commas
local function list_devices(service)
  local seen, devices = {}, {}
  for _, host in ipairs(service.hosts) do
    if host.device and not seen[host.device] then
      seen[host.device] = true
      devices[#devices + 1] = host.device
    end
  end
  return devices[1] and table.concat(devices, ",")
end

---The service's `env`, over the settings that keep messages on the links that are shaped.
---@param service e2c.Service
---@param job e2c.Job
---@param mpi e2c.Mpi
---@param tcp_only boolean
---@return table<string, any>
function mpirun.environment(service, job, mpi, tcp_only)
  local env, devices = {}, list_devices(service)
  if mpi.implementation == "openmpi" then
    env.OMPI_MCA_btl_tcp_if_include = devices
    env.OMPI_MCA_mpi_yield_when_idle = job.share_kernel and 1 or nil
    if tcp_only then
      env.OMPI_MCA_pml, env.OMPI_MCA_btl, env.OMPI_MCA_osc = "ob1", "self,vader,tcp", "^ucx"
    end
  elseif tcp_only then
    -- UCX may treat nodes that share a kernel as one host, and connect them by shared memory.
    env.UCX_TLS, env.UCX_NET_DEVICES = job.share_kernel and "self,tcp" or "self,sm,tcp", devices
    env.FI_PROVIDER, env.FI_TCP_IFACE = "tcp", devices and devices:match("^[^,]+$")
  end
  for name, value in pairs(service.env) do
    env[name] = value
  end
  return env
end

---@param job e2c.Job
---@param hostfile string
---@return string[]
local function create_openmpi_options(job, hostfile)
  local words = { "--hostfile", hostfile, "--mca", "plm", "rsh" }
  if job.facts[1].user == "root" then
    words[#words + 1] = "--allow-run-as-root"
  end
  -- Open MPI would bind the first rank of every node to the same processor.
  if job.share_kernel then
    ranks.extend(words, { "--bind-to", "none" })
  end
  return words
end

---@param job e2c.Job
---@param mpi e2c.Mpi
---@param hostfile string
---@param env table<string, any> for every rank
---@return any[] words
function mpirun.command(job, mpi, hostfile, env)
  local words = { mpi.path, "-np", job.total }
  local is_openmpi = mpi.implementation == "openmpi"
  ranks.extend(words, is_openmpi and create_openmpi_options(job, hostfile)
    or { "-f", hostfile, "-launcher", "ssh", "-localhost", job.master.address })
  for _, assignment in ipairs(ranks.format_assignments(env)) do
    ranks.extend(words, is_openmpi and { "-x", assignment }
      or { "-genv", assignment:match("^(.-)=(.*)$") })
  end
  return words
end

return mpirun

-- An MPI job, with Open MPI or MPICH. The first node is `master`, and runs `_self.launch`.

local mpirun = require("mpirun")
local preflight = require("preflight")
local ranks = require("ranks")
local tracing = require("tracing")

local SLURM_PLUGINS = { openmpi = "pmix", mpich = "pmi2" }

---Writes the host file and sets the variables, for the MPI that the master has now.
---@param service e2c.Service
---@return e2c.Mpi
---@return e2c.Job
local function configure_job(service)
  local params, job = service.params, ranks.inspect_nodes(service)
  local mpi = mpirun.find(service, params.implementation, params.launcher)
  local hostfile = ranks.write_hostfile(service, job, mpirun.HOST_LINE[mpi.implementation])
  local env = mpirun.environment(service, job, mpi, params.transport == "tcp")
  tracing.add_environment(service, mpi.implementation, env)
  local words
  if params.spawner == "pmi" then
    words = ranks.extend(ranks.srun(job), { "--mpi=" .. SLURM_PLUGINS[mpi.implementation] },
                         params.launcher_args, { "env" }, ranks.format_assignments(env))
  else
    words = ranks.extend(mpirun.command(job, mpi, hostfile, env), params.launcher_args)
  end
  ranks.publish(service, job, hostfile, words)
  tracing.publish(service, mpi.implementation, words)
  return mpi, job
end

---@type e2c.Plugin
return {
  params = ranks.params(tracing.params{
    implementation = { type = "string", choices = { "openmpi", "mpich" },
                       help = "when left out, the one that the program is linked with" },
    launcher = { type = "string", help = "the mpirun to use" },
    spawner = { type = "string", choices = { "ssh", "pmi" }, default = "ssh",
                help = "ssh runs mpirun, and pmi runs srun inside a Slurm job" },
    transport = { type = "string", choices = { "tcp", "rdma" }, default = "tcp",
                  help = "tcp keeps to the shaped links; rdma lets MPI use the RDMA devices" },
  }),
  vars = ranks.vars(tracing.vars{}),

  ---@param service e2c.Service
  assign = function(service)
    ranks.assign(service)
    tracing.check_keys(service)
    if service.params.transport == "rdma" then
      service:expect_rdma()
    end
  end,

  ---@param service e2c.Service
  deploy = function(service)
    if service.params.spawner == "ssh" then
      service:enable_ssh(service.hosts)
    end
    tracing.deploy(service)
    local _, job = configure_job(service)
    if not service.metadata.transport and next(job.facts[1].rdma or {}) then
      service:warn("MPI is kept to TCP although there are RDMA devices: set 'transport' to "
        .. "rdma to use them, or to tcp to drop this warning")
    end
  end,

  -- Prepare may have installed MPI or built the program, so the command is rebuilt.
  ---@param service e2c.Service
  before_launch = function(service)
    local mpi, job = configure_job(service)
    local sent = tracing.send(service, mpi.implementation)
    if service.params.spawner == "ssh" then
      preflight(service, { ssh = true, everywhere = { mpi.path, table.unpack(sent) },
                           faults = mpi.faults })
    else
      preflight(service, { slurm = true, everywhere = sent })
    end
    if service.params.transport == "rdma" then
      service:check_rdma(service.hosts, { port = service.params.rdma_port })
    elseif mpi.may_hang_at_end and #service.hosts > 1 and not tracing.ends_jobs_safely(service) then
      service:warn("this MPICH can hang in MPI_Finalize over TCP: use Open MPI, or have the "
        .. "program call MPI_Barrier and sleep for a second before it")
    end
    tracing.record_launch(service)
    service:log(("ready for %d ranks with %s"):format(job.total, mpi.implementation))
  end,

  finalize = tracing.collect,
}

-- The first node is the COMPSs master and the others are its workers. They can log in to each other
-- by SSH, and the master has project.xml and resources.xml, written from the workers' real cores
-- and memory. `_self.workers`, on the master, has their names joined by commas.

local nodes = require("nodes")
local xml = require("xml")

local NIO_ADAPTOR = "es.bsc.compss.nio.master.NIOAdaptor"

-- The keys that go into <Application>, each with its element.
local APPLICATION = {
  { "app_dir", "AppDir" }, { "library_path", "LibraryPath" }, { "classpath", "Classpath" },
  { "pythonpath", "Pythonpath" }, { "env_script", "EnvironmentScript" },
  { "python_interpreter", "PythonInterpreter" },
}

local params = {
  install_dir = { type = "string", default = "/opt/COMPSs", help = "where workers have COMPSs" },
  working_dir = { type = "string", default = "/tmp/COMPSsWorker", help = "for the tasks' files" },
  user = { type = "string", help = "whom the master logs in as; else e2c's user on the worker" },
  app_dir = { type = "string", help = "where the workers have the application" },
  library_path = { type = "string", help = "the workers' LD_LIBRARY_PATH" },
  classpath = { type = "string", help = "the workers' CLASSPATH" },
  pythonpath = { type = "string", help = "the workers' PYTHONPATH" },
  env_script = { type = "string", help = "a script that workers source first" },
  python_interpreter = { type = "string", help = "the workers' Python" },
  computing_units = { type = "integer", min = 1, max = 0x7fffffff,
                      help = "for each worker; else its cores" },
  memory_size = { type = "number", min = 0.01, max = 1e9,
                  help = "GB for each worker; else its memory" },
  limit_of_tasks = { type = "integer", min = 0, max = 0x7fffffff,
                     help = "tasks at once on each worker" },
  min_port = { type = "integer", default = 43001, min = 1, max = 65535,
               help = "the first port that a worker tries" },
  max_port = { type = "integer", default = 43002, min = 1, max = 65535,
               help = "the last, above min_port" },
}

---@class compss.Worker
---@field name string what both files call it
---@field facts e2c.Facts
---@field ssh_port integer

---@param service e2c.Service
local function check_keys(service)
  local settings = service.params
  if settings.max_port <= settings.min_port then
    service:param_error(service.metadata.max_port and "max_port" or "min_port",
      ("COMPSs needs max_port (%d) strictly above min_port (%d)"):format(settings.max_port,
                                                                         settings.min_port))
  end
  for key, value in pairs(settings) do
    if type(value) == "string" and (value == "" or not xml.is_valid_text(value)) then
      service:param_error(key, ("'%s' must be one line of text, and not empty"):format(key))
    elseif (key == "install_dir" or key == "working_dir") and not value:find("^/") then
      service:param_error(key, ("'%s' must be an absolute path"):format(key))
    end
  end
end

-- The master also connects to a worker by name, so the address is used if the name would not
-- resolve to the experiment network.
---@param service e2c.Service
---@param facts e2c.Facts[] the master's, then the workers'
---@param servers? e2c.SshServer[]
---@return compss.Worker[]
local function describe_workers(service, facts, servers)
  local names, workers = {}, {}
  for i = 2, #facts do
    names[facts[i].host.name] = facts[i].host.address
  end
  local misresolved = nodes.find_misresolved(service, { facts[1].host }, names)[1]
  for i = 2, #facts do
    local host = facts[i].host
    workers[i - 1] = { name = misresolved[host.name] or host.name, facts = facts[i],
                       ssh_port = servers and servers[i].port or 22 }
  end
  return workers
end

---@param given table<string, any>
---@param facts e2c.Facts
---@return xml.Element processor
---@return xml.Element memory
local function get_capacity(settings, facts)
  local gigabytes = settings.memory_size or math.floor(facts.memory_bytes / 2 ^ 30 * 100) / 100
  local units = { "ComputingUnits", settings.computing_units or facts.cores }
  return { "Processor", Name = "MainProcessor", units }, { "Memory", { "Size", gigabytes } }
end

---@param given table<string, any>
---@param worker compss.Worker
---@return xml.Element
local function create_project_node(settings, worker)
  local node = { "ComputeNode", Name = worker.name, { "InstallDir", settings.install_dir },
                 { "WorkingDir", settings.working_dir },
                 { "User", settings.user or worker.facts.user } }
  local application = { "Application" }
  for _, each in ipairs(APPLICATION) do
    application[#application + 1] = settings[each[1]] and { each[2], settings[each[1]] }
  end
  node[#node + 1] = #application > 1 and application or nil
  node[#node + 1] = settings.limit_of_tasks and { "LimitOfTasks", settings.limit_of_tasks }
  return node
end

---@param given table<string, any>
---@param worker compss.Worker
---@return xml.Element
local function create_resource_node(settings, worker)
  local ports = { "Ports", { "MinPort", settings.min_port }, { "MaxPort", settings.max_port },
                  worker.ssh_port ~= 22 and { "SpawnerPort", worker.ssh_port } or nil }
  local adaptor = { "Adaptor", Name = NIO_ADAPTOR, { "SubmissionSystem", { "Interactive" } },
                    ports }
  local processor, memory = get_capacity(settings, worker.facts)
  return { "ComputeNode", Name = worker.name, processor, memory, { "Adaptors", adaptor } }
end

---@param service e2c.Service
---@param master e2c.Facts
---@param workers compss.Worker[]
local function write_files(service, master, workers)
  local settings = service.params
  -- A master with a processor runs tasks itself, which is right only if there are no workers.
  local project = { "Project", #workers > 0 and { "MasterNode" }
                               or { "MasterNode", get_capacity(settings, master) } }
  local resources = { "ResourcesList" }
  for _, worker in ipairs(workers) do
    project[#project + 1] = create_project_node(settings, worker)
    resources[#resources + 1] = create_resource_node(settings, worker)
  end
  local directory = nodes.create_scratch_directory(service, master.host, "compss")
  for name, root in pairs { project = project, resources = resources } do
    local text = xml.document(root)
    local path = service:put(master.host, ("%s/%s.xml"):format(directory, name),
                             { content = text })[1]
    service:save(("services/%s/%s.xml"):format(service.id, name), text)
    service:set_vars(service.hosts, { [name .. "_xml"] = path })
  end
end

---@type e2c.Plugin
return {
  params = params,
  vars = { project_xml = "its path on the master, for runcompss --project",
           resources_xml = "its path on the master, for runcompss --resources" },

  ---@param service e2c.Service
  assign = function(service)
    check_keys(service)
    local workers = table.move(service.hosts, 2, #service.hosts, 1, {}) ---@type e2c.Host[]
    local names = {} ---@type string[]
    for i, worker in ipairs(workers) do
      names[i] = worker.name
    end
    service:register{ sub_service = "master", hosts = { service.hosts[1] },
                      extra = { { workers = table.concat(names, ",") } } }
    service:register{ sub_service = "worker", hosts = workers }
  end,

  ---@param service e2c.Service
  deploy = function(service)
    local servers, why_not
    if #service.hosts > 1 then
      servers, why_not = service:enable_ssh(service.hosts, { optional = true })
    end
    if why_not then
      service:warn(why_not .. ". Going on, but a real COMPSs master cannot start its workers")
    end
    local facts = service:facts(service.hosts)
    write_files(service, facts[1], describe_workers(service, facts, servers))
  end,
}

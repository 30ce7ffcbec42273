-- The first node is the master and the others are workers. All have `_self.master`, the master's
-- name; the master has `_self.workers`, theirs, joined by commas.

---@type e2c.Plugin
return {
  params = {
    port = { type = "integer", min = 1, max = 65535, help = "the master's port, for its url" },
  },

  ---@param service e2c.Service
  assign = function(service)
    local master = service.hosts[1]
    local workers = table.move(service.hosts, 2, #service.hosts, 1, {}) ---@type e2c.Host[]
    local names = {} ---@type string[]
    local worker_extras = {} ---@type table[]
    for i, worker in ipairs(workers) do
      names[i] = worker.name
      worker_extras[i] = { master = master.name }
    end
    service:register{ sub_service = "master", hosts = { master }, port = service.params.port,
                      extra = { { master = master.name, workers = table.concat(names, ",") } } }
    service:register{ sub_service = "worker", hosts = workers, extra = worker_extras }
  end,
}

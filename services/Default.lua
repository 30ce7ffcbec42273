-- Every node gets an id, LAYER.NAME.S.1 onward, and nothing else is done.

---@type e2c.Plugin
return {
  ---@param service e2c.Service
  assign = function(service)
    service:register{ hosts = service.hosts }
  end,
}

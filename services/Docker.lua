-- A Docker engine on each node and, with `image`, a container. Ids are Default's.

local scalars = require("scalars")

local params = require("docker_keys")()
params.container_name = { type = "string", help = "the service's id when left out" }
params.command = { type = "list", help = "the words to run, in place of the image's command" }
params.volumes = { type = "list", help = "each NODE_PATH:CONTAINER_PATH" }

local NEED_IMAGE = { "image_archive", "gpu", "container_name", "command", "volumes",
                     "registry_username" }

---@param service e2c.Service
local function check_keys(service)
  local settings = service.params
  for _, key in ipairs(NEED_IMAGE) do
    if settings[key] and not settings.image then
      service:param_error(key, ("'%s' needs 'image'"):format(key))
    end
  end
  if (settings.registry_username == nil) ~= (settings.registry_password == nil) then
    service:param_error(settings.registry_username and "registry_username" or "registry_password",
                        "'registry_username' and 'registry_password' go together")
  end
  if settings.image and not settings.image:match("^%w[%w_.:/@-]*$") then
    service:param_error("image", "'image' must be a name such as debian:12")
  end
  scalars.check_list(service, "command")
  scalars.check_list(service, "volumes")
  for name, value in pairs(settings.image and service.env or {}) do
    if type(value) == "table" then
      service:param_error("env", ("the variable %s must be text"):format(name))
    end
  end
  if settings.container_name and not settings.container_name:match("^%w[%w_.-]+$") then
    service:param_error("container_name", "a container's name is two or more letters, digits, "
      .. "'_', '.' or '-'")
  end
end

---@type e2c.Plugin
return {
  params = params,
  vars = { container_name = "for docker exec", image_digest = "which image was started" },

  ---@param service e2c.Service
  assign = function(service)
    check_keys(service)
    service:register()
  end,

  ---@param service e2c.Service
  deploy = function(service)
    local settings = service.params
    local options = { name = settings.container_name, env = service.env }
    for key in pairs(params) do
      options[key] = key ~= "container_name" and settings[key] or nil
    end
    for _, started in ipairs(service:docker(options)) do
      service:set_vars(started.host, { container_name = started.container,
                                       image_digest = started.digest })
    end
  end,
}

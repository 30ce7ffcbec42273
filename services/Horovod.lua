-- Nodes for distributed training. Ids are Default's, and `_self.horovod1` to `horovodN` are the
-- nodes' addresses. With `docker: true` each runs `image` as the container `_self.container_name`.

local params = require("docker_keys")() -- image, gpu, and the registry's three
params.docker = { type = "boolean", default = false, help = "start 'image' on each node" }

---@type e2c.Plugin
return {
  params = params,

  ---@param service e2c.Service
  assign = function(service)
    local keys = service.params
    if keys.docker and not keys.image then
      service:param_error("docker", "'docker: true' needs 'image'")
    elseif keys.docker and not keys.image:match("^%w[%w_.:/@-]*$") then
      service:param_error("image", "'image' must be a name such as debian:12")
    elseif keys.image and not keys.docker then
      service:warn("'image' is not started without 'docker: true'")
    end
    if keys.docker and (keys.registry_username == nil) ~= (keys.registry_password == nil) then
      service:param_error(keys.registry_username and "registry_username" or "registry_password",
                          "a login needs both 'registry_username' and 'registry_password'")
    end

    service.container = ("horovod_%d_%d"):format(service.layer_id, service.service_id)
    local fields = { container_name = keys.docker and service.container or nil }
    for i, host in ipairs(service.hosts) do
      fields["horovod" .. i] = host.address
    end
    service:register()
    service:set_vars(service.hosts, fields)
  end,

  ---@param service e2c.Service
  deploy = function(service)
    local keys = service.params
    if keys.docker then
      service:docker{ name = service.container, image = keys.image, gpu = keys.gpu,
                      image_archive = keys.image_archive, registry_url = keys.registry_url,
                      registry_username = keys.registry_username,
                      registry_password = keys.registry_password }
    end
  end,
}

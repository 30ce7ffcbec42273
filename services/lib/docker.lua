-- service:docker{}: starts an image on some hosts, and records which image it was.

local engine = require("docker_engine")
local nodes = require("nodes")
local scalars = require("scalars")

---@class e2c.DockerOptions
---@field hosts? e2c.Hosts all of the service's when left out
---@field image? string without it, there is only an engine
---@field image_archive? string a file from `docker save` in the artifacts directory, and no pull
---@field name? string the container's; the service's id when left out
---@field command? string[] in place of the image's
---@field env? table<string, any>
---@field volumes? string[] each NODE_PATH:CONTAINER_PATH
---@field gpu? boolean
---@field registry_url? string
---@field registry_username? string
---@field registry_password? string

---@class e2c.Container
---@field host e2c.Host
---@field container string its name
---@field digest string the registry's digest of the image, or its id if it has none
---@field image_id string

local OPTIONS = " hosts image image_archive name command env volumes gpu registry_url "
  .. "registry_username registry_password "
local LABEL = "e2c.service"
local RUN = 'docker run --detach --interactive --tty --network host --name "$name"'

-- The credentials are stored in a directory that exists only during the pull.
local PULL_AS_USER = [[
config=$(mktemp -d -p /dev/shm) || exit
trap 'rm -rf "$config" 2>/dev/null || as_root rm -rf "$config"' EXIT
docker --config "$config" login --username %s --password-stdin %s >/dev/null 2>"$config/said" ||
  fail "the login failed: $(cat "$config/said")"
docker --config "$config" pull --quiet %s
]]

-- Prints "kept" when the image cannot be pulled but is on the node.
local PULL = [[
docker pull --quiet %s >/dev/null && exit
docker image inspect %s >/dev/null 2>&1 && echo kept
]]

-- A container of that name is replaced only if e2c created it, in a run that could not clean up.
local START = [[
name=%s
if owner=$(docker container inspect -f '{{index .Config.Labels "]] .. LABEL .. [["}}' "$name" \
  2>/dev/null); then
  [ -n "$owner" ] || fail "a container that e2c did not start is named $name: choose another name"
  docker rm --force "$name" >/dev/null || exit
fi
variables=$(mktemp -p /dev/shm) || exit
trap 'rm -f "$variables"' EXIT
id=$(set -- ]] .. RUN .. [[ --env-file "$variables" %s; eval "$(cat)" && "$@") || exit
undo_at_end "docker rm --force $id"
set -- $(docker container inspect -f '{{.State.Running}} {{.State.ExitCode}} {{.Image}}' "$name")
[ "$1" = true ] || [ "$2" = 0 ] ||
  fail "it ended at once with status $2: $(docker logs --tail 5 "$name" 2>&1)"
echo "$1"
docker image inspect -f '{{.Id}}{{range .RepoDigests}} {{.}}{{end}}' "$3"
]]

local CHECK_GPU = [[
is_stub() { said=$(docker --version 2>/dev/null) && [ -z "$said" ]; }
command -v nvidia-container-runtime-hook >/dev/null || command -v nvidia-ctk >/dev/null ||
  is_stub ||
  fail "NVIDIA's container toolkit is not installed: install it, or set 'gpu' to false"
]]

---@param service e2c.Service
---@param options e2c.DockerOptions
local function check_options(service, options)
  for key in pairs(options) do
    if not OPTIONS:find(" " .. tostring(key) .. " ", 1, true) then
      service:fail(("docker: unknown option '%s'"):format(key), "it takes" .. OPTIONS:sub(1, -2))
    end
  end
  for name, value in pairs(options.env or {}) do
    if scalars.text(value):find("[\r\n]") and not tostring(name):find("^[%a_][%w_]*$") then
      service:fail(("the value of '%s' in 'env' has a line break"):format(name),
                   "such a variable's name may have only letters, digits and underscores")
    end
  end
  if (options.registry_username == nil) ~= (options.registry_password == nil) then
    service:fail("'registry_username' and 'registry_password' go together")
  end
end

---@param image string
---@return string? registry nil for Docker Hub
local function get_registry(image)
  local first = image:match("^([^/]+)/")
  return first and (first:find("[.:]") or first == "localhost") and first or nil
end

---@param service e2c.Service
---@param hosts e2c.Host[]
---@param options e2c.DockerOptions
local function load_image(service, hosts, options)
  local archive, path = options.image_archive, "/var/tmp/e2c-image-" .. service.id .. ".tar"
  service:put(hosts, path, { src = archive, mode = "0600" })
  local script = ("file=%s; trap 'rm -f \"$file\"' EXIT; docker load --quiet < \"$file\""):format(
    service:quote(path))
  local output = engine.run(service, hosts, "load " .. archive, script)[1].stdout
  local requested = options.image:gsub("^docker%.io/", ""):gsub("^library/", "")
  for loaded in output:gmatch(": (%S+)\n") do
    if loaded == requested or loaded == requested .. ":latest" then
      return
    end
  end
  service:fail(("%s does not hold %s"):format(archive, options.image), (output:gsub("%s+$", "")))
end

---@param service e2c.Service
---@param hosts e2c.Host[]
---@param options e2c.DockerOptions
local function pull_image(service, hosts, options)
  local image, description = service:quote(options.image), "pull " .. options.image
  if options.registry_username then
    local registry = options.registry_url or get_registry(options.image)
    local script = PULL_AS_USER:format(service:quote(options.registry_username),
                                       registry and service:quote(registry) or "", image)
    engine.run(service, hosts, description, script, options.registry_password)
    return
  end
  for _, result in ipairs(engine.run(service, hosts, description, PULL:format(image, image))) do
    if result.stdout:find("kept") then
      service:warn(("%s: cannot %s, so the node's own copy is used")
        :format(result.host.name, description))
    end
  end
end

---@param service e2c.Service
---@param options e2c.DockerOptions
---@return string line what follows `docker run` and its fixed options
---@return string setup a script for standard input, which keeps `env` off the command line
local function create_run_arguments(service, options)
  local words = { "--label", LABEL .. "=" .. service.id, options.gpu and "--gpus=all" or nil }
  local variables = {} ---@type string[]
  local exports = {} ---@type string[]
  local exported_names = {} ---@type string[]
  for name, value in pairs(options.env or {}) do
    local assignment = ("%s=%s"):format(name, scalars.text(value))
    if assignment:find("[\r\n]") then
      -- An env file cannot hold a line break. For a bare name, docker reads its own environment.
      exports[#exports + 1] = " && export " .. service:quote(assignment)
      exported_names[#exported_names + 1] = name
      assignment = name
    end
    variables[#variables + 1] = assignment .. "\n"
  end
  for _, volume in ipairs(options.volumes or {}) do
    words[#words + 1] = "--volume=" .. volume
  end
  words[#words + 1] = "--"
  words[#words + 1] = options.image
  table.move(options.command or {}, 1, #(options.command or {}), #words + 1, words)
  for i, word in ipairs(words) do
    words[i] = service:quote(scalars.text(word))
  end
  return table.concat(words, " "), ('printf %%s %s >"$variables" && e2c_exported=%s%s'):format(
    service:quote(table.concat(variables)), service:quote(table.concat(exported_names, ",")),
    table.concat(exports))
end

---@param said string the image's id, then REPOSITORY@DIGEST for each place it is known from
---@param image string
---@return string id
---@return string digest
local function identify_image(output, image)
  local repository = image:gsub("@.*", ""):gsub(":[^/:]*$", "")
  local id, digest = output:match("sha256:%x+"), nil
  for from, each in output:gmatch("(%S+)@(%S+)") do
    digest = (from == repository or not digest) and each or digest
  end
  return id, image:match("@(.+)") or digest or id
end

---@param service e2c.Service
---@param hosts e2c.Host[]
---@param options e2c.DockerOptions
---@param name string
---@return e2c.Container[]
local function start_container(service, hosts, options, name)
  local arguments, setup = create_run_arguments(service, options)
  local script = nodes.shell .. START:format(service:quote(name), arguments)
  local started = {} ---@type e2c.Container[]
  local results = engine.run(service, hosts, "start " .. options.image, script, setup)
  for i, result in ipairs(results) do
    local id, digest = identify_image(result.stdout, options.image)
    started[i] = { host = result.host, container = name, image_id = id, digest = digest }
    if not result.stdout:find("^true") then
      service:warn(("%s: the container %s has already ended"):format(result.host.name, name))
    end
  end
  return started
end

---Under `--stub docker` every call succeeds and says nothing, so there is no image to record.
---@param service e2c.Service
---@param hosts e2c.Host[]
---@param options e2c.DockerOptions
---@param name string
---@return e2c.Container[]
local function start_stub(service, hosts, options, name)
  service:warn(("docker is a stub, so %s is not really started"):format(options.image))
  local script = ("name=%s; %s %s"):format(service:quote(name), RUN,
                                           create_run_arguments(service, options))
  local started = {} ---@type e2c.Container[]
  for i, result in ipairs(engine.run(service, hosts, "start " .. options.image, script)) do
    started[i] = { host = result.host, container = name, image_id = "stub", digest = "stub" }
  end
  return started
end

---@param service e2c.Service
---@param image string
---@param started e2c.Container[]
---@param versions string[]
local function record_image(service, image, started, versions)
  local lines = {} ---@type string[]
  for i, each in ipairs(started) do
    lines[i] = ("%q: {image: %q, digest: %q, image_id: %q, engine: %q}\n"):format(
      each.host.name, image, each.digest, each.image_id, versions[i])
    if each.image_id ~= started[1].image_id then
      service:warn(("%s is not the same image on %s as on %s"):format(image, each.host.name,
                                                                      started[1].host.name))
    end
  end
  local first = started[1]
  service:save(("services/%s/docker-%s.yaml"):format(service.id, first.container),
               table.concat(lines))
  service:log(("started %s, which is %s"):format(image, first.digest))
end

---@param service e2c.Service
---@param options e2c.DockerOptions
---@return e2c.Container[] started one for each host; none without an image
return function(service, options)
  check_options(service, options)
  local hosts = nodes.list(options.hosts or service.hosts)
  if options.gpu then
    engine.run(service, hosts, "use GPUs", CHECK_GPU)
  end
  local versions, image = engine.ensure(service, hosts), options.image
  if not image or #hosts == 0 then
    return {}
  end
  local name = options.name or service.id:gsub("[^%w_.-]", "_")
  if versions[1] == "" then
    return start_stub(service, hosts, options, name)
  end
  local obtain = options.image_archive and load_image or pull_image
  obtain(service, hosts, options)
  local started = start_container(service, hosts, options, name)
  record_image(service, image, started, versions)
  return started
end

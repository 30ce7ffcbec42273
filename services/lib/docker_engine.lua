-- Ensures that nodes have a responsive Docker engine.

local nodes = require("nodes")

-- `docker` goes through sudo for an account that may not use the engine's socket.
local PRELUDE = [[
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin
fail() { echo "$*" >&2; exit 1; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }
docker() {
  if [ -z "${DOCKER_HOST-}" ] && [ -S /var/run/docker.sock ] && [ ! -w /var/run/docker.sock ]
  then sudo -n ${e2c_exported:+"--preserve-env=$e2c_exported"} docker "$@"; else env docker "$@"; fi
}
]]

-- Where there is no service manager, as on vm nodes, the daemon is started directly.
local ENSURE = PRELUDE .. [[
version() { docker version --format '{{.Server.Version}}' 2>/dev/null; }
install_engine() {
  command -v apt-get >/dev/null || fail "there is no Docker engine, and no apt to install one"
  apt="env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300"
  as_root $apt update >&2
  as_root $apt install -y --no-remove docker.io >&2 || fail "cannot install the package docker.io"
}
start_daemon() {
  grep -q ' /sys/fs/cgroup' /proc/mounts || as_root mount -t cgroup2 none /sys/fs/cgroup
  command -v iptables >/dev/null || flags="--iptables=false --bridge=none"
  as_root setsid -w sh -c "exec dockerd ${flags-} >/var/log/e2c-dockerd.log 2>&1" \
    </dev/null >/dev/null 2>&1 &
  daemon=$!
}
if ! found=$(version); then
  as_root true || fail "no Docker engine answers, and starting one needs root or passwordless sudo"
  command -v dockerd >/dev/null || install_engine
  if [ -d /run/systemd/system ]; then as_root systemctl start docker || exit; else start_daemon; fi
  deadline=$(($(date +%s) + 300))
  until [ -S /var/run/docker.sock ] && found=$(version); do
    if [ -n "${daemon-}" ] && [ ! -d "/proc/$daemon" ]; then
      fail "dockerd ended: $(as_root tail -n 3 /var/log/e2c-dockerd.log)"
    fi
    [ "$(date +%s)" -lt $deadline ] || fail "the Docker engine did not answer within 300 s"
    sleep 1
  done
fi
echo "$found"
]]

local engine = {}

---Runs a script that has `docker` and `fail`, and raises with a line for each node where it fails.
---@param service e2c.Service
---@param hosts e2c.Host[]
---@param what string as in "cannot WHAT"
---@param script string
---@param stdin? string
---@return e2c.Result[]
local function try_script(service, hosts, description, script, stdin)
  local results, faults = service:run(hosts, script, { check = false, stdin = stdin }), {}
  for _, result in ipairs(results) do
    if result.rc ~= 0 then
      faults[#faults + 1] = ("%s: cannot %s: %s"):format(result.host.name, description,
                                                         nodes.get_failure_reason(result))
    end
  end
  if #faults > 0 then
    service:fail(table.concat(faults, "\n"))
  end
  return results
end

---@param service e2c.Service
---@param hosts e2c.Host[]
---@param what string
---@param script string
---@param stdin? string
---@return e2c.Result[]
function engine.run(service, hosts, description, script, stdin)
  return try_script(service, hosts, description, PRELUDE .. script, stdin)
end

---@param service e2c.Service
---@param hosts e2c.Host[]
---@return string[] versions each host's engine's
function engine.ensure(service, hosts)
  local versions = {} ---@type string[]
  for i, result in ipairs(try_script(service, hosts, "get a Docker engine", ENSURE)) do
    versions[i] = result.stdout:match("(%S*)%s*$")
  end
  return versions
end

return engine

-- service:enable_ssh. The key, the client's settings and any private sshd are in a private
-- directory under /tmp. The user's ~/.ssh/config gets one Include line and, only if the node's own
-- sshd is used, authorized_keys gets one key. All of it is reverted when the deployment ends.

local nodes = require("nodes")

local UNABLE = 78 -- the scripts' status for a node that lacks what SSH takes

-- The preamble of each script. ssh takes the home directory from the account, not from $HOME.
local preamble = nodes.shell .. [=[
fail() { echo "$*" >&2; exit 1; }
unable() { echo "$*" >&2; exit 78; }
home=$(getent passwd "$(id -u)" | cut -d: -f6)
home=${home:-$HOME}
sshd=$(PATH=$PATH:/usr/sbin:/usr/local/sbin:/sbin command -v sshd)
host_keys() { ssh-keyscan -T 10 -t "$2" -p "$1" "$ADDRESS" 2>/dev/null | cut -d' ' -f2,3; }
]=]

local prepare = preamble .. [=[
for program in ssh ssh-keygen ssh-keyscan; do
  command -v $program >/dev/null || unable "there is no $program: install openssh-client"
done
[ -e "$DIRECTORY" ] || mkdir -m 700 "$DIRECTORY" 2>/dev/null
[ -d "$DIRECTORY" ] && [ -O "$DIRECTORY" ] && [ ! -h "$DIRECTORY" ] ||
  fail "cannot make the directory $DIRECTORY"
remove_line() {
  grep -qF "$DIRECTORY" "$home/.ssh/$1" && rewrite "$home/.ssh/$1" sed "\\|$DIRECTORY|d"
  [ ! -e "$DIRECTORY/made-$1" ] || [ -s "$home/.ssh/$1" ] || rm -f "$home/.ssh/$1"
}
clean() {
  rm -f "$DIRECTORY/key"
  remove_line authorized_keys
  remove_line config
  [ ! -e "$DIRECTORY/made-folder" ] || rmdir "$home/.ssh"
  rm -rf "$DIRECTORY"
}
mkdir "$DIRECTORY/guarded" 2>/dev/null && undo_at_end clean
[ "$NUMBER" != 1 ] || [ -s "$DIRECTORY/key" ] ||
  ssh-keygen -q -t ed25519 -N '' -C "$DIRECTORY" -f "$DIRECTORY/key" </dev/null
]=]

-- `add_line NAME LINE` puts the line first in ~/.ssh/NAME, where no user setting applies to it.
local add_line = [=[
prepend() { grep -qsxF "$LINE" "$file" || printf '%s\n' "$LINE"; cat; }
add_line() {
  [ -d "$home/.ssh" ] || { mkdir -p -m 700 "$home/.ssh" && : >"$DIRECTORY/made-folder"; } || exit
  [ -e "$home/.ssh/$1" ] || : >"$DIRECTORY/made-$1"
  LINE=$2
  rewrite "$home/.ssh/$1" prepend || fail "cannot write $home/.ssh/$1"
}
]=]

-- Prints the port of the server to use, whether it is ours, and its public keys.
local serve = preamble .. add_line .. [=[
own=$DIRECTORY/sshd-$NUMBER
answer() { printf '%s\n' "$@"; exit 0; }
if [ -s "$own.port" ] && keys=$(host_keys "$(cat "$own.port")" ed25519) && [ "$keys" ]; then
  answer "$(cat "$own.port")" own "$keys"
fi
if [ -z "$OWN" ] && keys=$(host_keys 22 ed25519,ecdsa,rsa) && [ "$keys" ]; then
  add_line authorized_keys "$(cat "$DIRECTORY/key.pub")"
  answer 22 system "$keys"
fi

[ "$sshd" ] || unable "there is no sshd to start: install openssh-server"
pam=no
if [ "$(id -u)" = 0 ]; then
  [ "$(awk '{ ids += $3 } END { print (ids > 1) }' /proc/self/uid_map 2>/dev/null)" != 0 ] ||
    unable "sshd needs more users than root, and this node has no range of ids: see e2c doctor"
  mkdir -p /run/sshd
  # Without PAM, sshd refuses even a key for an account whose password is locked.
  ! grep -qs '^root:!' /etc/shadow || pam=yes
fi
[ -s "$own.key" ] || ssh-keygen -q -t ed25519 -N '' -f "$own.key" </dev/null || exit
cat >"$own.conf" <<END
HostKey $own.key
PidFile $own.pid
ListenAddress $ADDRESS
AuthorizedKeysFile $DIRECTORY/key.pub
AllowUsers $(id -un)
AuthenticationMethods publickey
PermitRootLogin prohibit-password
StrictModes no
UsePAM $pam
PrintMotd no
MaxStartups 1000
MaxSessions 1000
SetEnv "PATH=$PATH"
Subsystem sftp internal-sftp
END
# sshd binds only after it has gone into the background, and writes its pid once it has.
for port in 22 $(seq $((22000 + NUMBER)) 1000 $((29000 + NUMBER))); do
  rm -f "$own.pid" "$own.log"
  "$sshd" -f "$own.conf" -p "$port" -E "$own.log" </dev/null >/dev/null || break
  tries=0
  until [ -s "$own.pid" ] || grep -qs 'Cannot bind' "$own.log" || [ $((tries += 1)) -gt 1000 ]; do
    sleep 0.02
  done
  [ -s "$own.pid" ] || continue
  echo "$port" >"$own.port"
  answer "$port" own "$(cut -d' ' -f1,2 "$own.key.pub")"
done
fail "cannot start sshd: $(tail -n 3 "$own.log")"
]=]

local include = preamble .. add_line .. 'add_line config "Include $DIRECTORY/config"\n'

local log_in = [=[
for peer; do
  said=$(ssh -n -o BatchMode=yes -o ConnectTimeout=30 -o ControlPath=none "$peer" true 2>&1) ||
    { echo "ssh $peer failed: $said" >&2; exit 1; }
done
]=]

---@class e2c.SshSetup
---@field service e2c.Service
---@field hosts e2c.Host[]
---@field facts e2c.Facts[]
---@field directory string
---@field unable? string why a node cannot have SSH at all

-- The same for each command on one deployment and these hosts, so that a second call reuses it.
---@param facts e2c.Facts[]
---@return string
local function get_directory(facts)
  local hash = 0xcbf29ce484222325
  for _, each in ipairs(facts) do
    for character in (each.folder .. each.host.name):gmatch(".") do
      hash = (hash ~ character:byte()) * 0x100000001b3
    end
  end
  return ("/tmp/e2c-ssh-%016x"):format(hash)
end

---@param setup e2c.SshSetup
---@param script string
---@param wants_own? boolean
---@return e2c.Result[]
local function run_on_all_hosts(setup, script, uses_private_sshd)
  local results = setup.service:run(setup.hosts, script, {
    check = false,
    env = function(host, i)
      return { DIRECTORY = setup.folder, NUMBER = i, ADDRESS = host.address,
               OWN = uses_private_sshd and "yes" or "" }
    end,
  })
  for _, result in ipairs(results) do
    if result.rc ~= 0 then
      local text = ("cannot set up SSH on %s: %s")
        :format(result.host.name, nodes.get_failure_reason(result))
      setup.unable = result.rc == UNABLE and text or nil
      setup.service:fail(text)
    end
  end
  return results
end

---@param setup e2c.SshSetup
local function share_key(setup)
  local others = table.move(setup.hosts, 2, #setup.hosts, 1, {})
  for _, name in ipairs { "/key", "/key.pub" } do
    local content = setup.service:get(setup.hosts[1], setup.folder .. name)[1]
    setup.service:put(others, setup.folder .. name, { content = content, mode = "0600" })
  end
end

---@param setup e2c.SshSetup
---@param wants_own boolean
---@return e2c.SshServer[]
local function find_servers(setup, uses_private_sshd)
  local servers = {} ---@type e2c.SshServer[]
  for i, result in ipairs(run_on_all_hosts(setup, serve, uses_private_sshd)) do
    local port, kind, remainder = result.stdout:match("^(%d+)\n(%a+)\n(.*)")
    local keys = {} ---@type string[]
    for key in remainder:gmatch("[%w@.-]+ [%w+/=]+") do
      keys[#keys + 1] = key
    end
    servers[i] = { host = result.host, port = tonumber(port), user = setup.facts[i].user,
                   is_own = kind == "own", keys = keys }
  end
  return servers
end

---@param setup e2c.SshSetup
---@param servers e2c.SshServer[]
local function configure_clients(setup, servers)
  local config, known = {}, {} ---@type string[], string[]
  for i, server in ipairs(servers) do
    local host = server.host
    if (host.name .. host.address .. server.user):find("[^%w_.:@-]") then
      setup.service:fail(("ssh cannot take '%s' as a host's name, or '%s' as its user's"):format(
        host.name, server.user))
    end
    config[i] = table.concat({
      ("Host %s %s"):format(host.name, host.address), "HostName " .. host.address,
      "Port " .. server.port, "User " .. server.user, ("IdentityFile %s/key"):format(setup.folder),
      "IdentitiesOnly yes", "HostKeyAlias e2c-" .. i, "CheckHostIP no", "UpdateHostKeys no",
      ("UserKnownHostsFile %s/known_hosts"):format(setup.folder), "ProxyCommand none",
      "LogLevel ERROR\n" }, "\n  ")
    for _, key in ipairs(server.keys) do
      known[#known + 1] = ("e2c-%d %s\n"):format(i, key)
    end
  end
  for name, lines in pairs { config = config, known_hosts = known } do
    setup.service:put(setup.hosts, setup.folder .. "/" .. name,
                      { content = table.concat(lines), mode = "0600" })
  end
  run_on_all_hosts(setup, include)
end

-- Each node is tried as a client and as a server, by name and by address, at a cost that grows with
-- the nodes and not with their pairs.
---@param setup e2c.SshSetup
---@return string? fault
local function try_logins(setup)
  local hosts = setup.hosts
  local results = setup.service:run(hosts, function(_, i)
    local following, previous = hosts[i % #hosts + 1], hosts[(i - 2) % #hosts + 1]
    return { "/bin/sh", "-c", log_in, "sh", following.name, previous.address }
  end, { check = false, timeout = 180 })
  for _, result in ipairs(results) do
    if result.rc ~= 0 then
      return ("SSH does not work from %s: %s")
        :format(result.host.name, nodes.get_failure_reason(result))
    end
  end
end

---@param servers e2c.SshServer[]
---@return boolean
local function are_all_private(servers)
  for _, server in ipairs(servers) do
    if not server.is_own then
      return false
    end
  end
  return true
end

---@param setup e2c.SshSetup
---@return e2c.SshServer[]
local function enable_ssh(setup)
  local service = setup.service
  run_on_all_hosts(setup, prepare)
  share_key(setup)
  local servers = find_servers(setup, false)
  configure_clients(setup, servers)
  local fault = try_logins(setup)
  -- A site's sshd may read its keys from elsewhere, or reject this user.
  if fault and not are_all_private(servers) then
    service:log(fault .. "; starting an sshd for this deployment")
    servers = find_servers(setup, true)
    configure_clients(setup, servers)
    fault = try_logins(setup)
  end
  if fault then
    service:fail(fault, "check for a firewall between the nodes, and for a rule in network.yaml")
  end
  return servers
end

---@param service e2c.Service
---@param hosts e2c.Hosts
---@param options? { optional: boolean }
---@return e2c.SshServer[]? servers
---@return string? why_not
return function(service, hosts, options)
  local facts = service:facts(hosts)
  if #facts == 0 then
    return {}
  end
  local setup = { service = service, hosts = {}, facts = facts, folder = get_directory(facts) }
  for i, each in ipairs(facts) do
    setup.hosts[i] = each.host
  end
  local ok, outcome = pcall(enable_ssh, setup)
  if ok then
    return outcome
  elseif setup.unable and options and options.optional then
    return nil, setup.unable
  end
  error(outcome, 0)
end

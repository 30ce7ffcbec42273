-- Helpers shared by the methods that modify a node's files.

local nodes = {}

---@param hosts e2c.Hosts
---@return e2c.Host[]
function nodes.list(hosts)
  return type(hosts) == "table" and not hosts.name and hosts or { hosts }
end

-- Returns the end of a failed command's output.
---@param result e2c.Result
---@return string
function nodes.get_failure_reason(result)
  local text = (result.stderr:find("%S") and result.stderr or result.stdout):sub(-600)
  text = text:gsub("\r", ""):match("^%s*(.-)%s*$")
  if result.timed_out then
    return "no answer in time"
  end
  return text ~= "" and text or "exit code " .. result.rc
end

-- Shell functions for a user's files, which other nodes may be editing on a shared file system.
-- `rewrite FILE COMMAND...` passes the file through the command. It keeps the mode and any link,
-- and a reader sees the old content or the new. `undo_at_end COMMAND` leaves a process behind that
-- runs the command when the deployment ends, since the agent then sends it SIGTERM.
nodes.shell = [=[
rewrite() (
  file=$(readlink -f "$1") && shift || exit
  lock=$file.e2c-lock draft=$file.e2c-$$-$(uname -n) tries=0
  until mkdir "$lock" 2>/dev/null || [ ! -w "${file%/*}" ] || [ $((tries += 1)) -gt 200 ]; do
    sleep 0.05
  done
  trap 'rm -f "$draft"; rmdir "$lock" 2>/dev/null' EXIT
  [ -e "$file" ] || (umask 077 && : >>"$file") || exit
  cp -p "$file" "$draft" && "$@" <"$file" >"$draft" || exit
  cmp -s "$file" "$draft" || mv -f "$draft" "$file" 2>/dev/null || cat "$draft" >"$file"
)
undo_at_end() {
  (
    trap 'trap "" TERM; '"$1"'; exit' TERM
    while :; do sleep 86400 & wait; done
  ) </dev/null >/dev/null 2>&1 &
}
]=]

-- Creates a directory on the host, which is removed when the deployment ends.
---@param service e2c.Service
---@param host e2c.Host
---@param label string letters only
---@return string
function nodes.create_scratch_directory(service, host, label)
  local script = nodes.shell .. [[
folder=$(mktemp -d "/tmp/e2c-$LABEL-XXXXXXXX") && chmod 755 "$folder" || exit
undo_at_end 'rm -rf "$folder"'
printf %s "$folder"
]]
  return service:run(host, script, { env = { LABEL = label } })[1].stdout
end

-- Prints "wrong NAME" for each NAME ADDRESS pair that does not work, or "slow NAME" if the look-up
-- does not end. Name servers may be slow to refuse, so the names are tried at once.
local find_wrong = [=[
check() {
  case $2 in *:*) database=ahostsv6 ;; *) database=ahostsv4 ;; esac
  found=$(timeout 60 getent -A $database "$1" 2>/dev/null) ||
    { [ $? = 124 ] && echo "slow $1" && return; } || found=$(timeout 60 getent hosts "$1") ||
    { [ $? = 124 ] && echo "slow $1" && return; }
  found=$(printf '%s\n' "$found" | awk '{ print tolower($1) }' | sort -u)
  [ "$found" = "$2" ] || echo "wrong $1"
}
while [ $# -gt 0 ]; do
  check "$1" "$2" &
  shift 2
done
wait
]=]

-- Returns, for each host, the `names` that did not resolve there to exactly their address.
---@param service e2c.Service
---@param hosts e2c.Host[]
---@param names table<string, string>
---@return table<string, string>[] wrong
---@return table<string, boolean>[] slow those among them whose look-up did not end
function nodes.find_misresolved(service, hosts, names)
  local command = { "/bin/sh", "-c", find_wrong, "sh" }
  for name, address in pairs(names) do
    table.move({ name, address:lower() }, 1, 2, #command + 1, command)
  end
  local wrong, slow = {}, {}
  for i, result in ipairs(service:run(hosts, command)) do
    wrong[i], slow[i] = {}, {}
    for verdict, name in result.stdout:gmatch("(%a+) ([^\n]+)") do
      wrong[i][name], slow[i][name] = names[name], verdict == "slow"
    end
  end
  return wrong, slow
end

return nodes

-- service:add_names. Lines that it adds to /etc/hosts end in "# e2c", and lines that it replaces
-- remain as comments, so that the file can be restored when the deployment ends.

local nodes = require("nodes")

-- WRONG has a line "NAME ADDRESS" for each name to set.
local set_names = nodes.shell .. [=[
edit() {
  awk 'BEGIN {
    count = split(ENVIRON["WRONG"], words)
    for (i = 1; i < count; i += 2) {
      wrong[tolower(words[i])] = 1
      print words[i + 1] " " words[i] " # e2c"
    }
  }
  {
    kept = ""; hit = 0
    for (i = 2; i <= NF && $1 !~ /^#/ && $i !~ /^#/; i++)
      if (tolower($i) in wrong) hit = 1; else kept = kept " " $i
    if (!hit) { print; next }
    if ($0 !~ / # e2c$/) print "#e2c: " $0
    if (kept != "") print $1 kept " # e2c"
  }'
}
restore() { rewrite /etc/hosts sed -e '/ # e2c$/d' -e 's/^#e2c: //'; }
undo_at_end restore
rewrite /etc/hosts edit
]=]

---@param service e2c.Service
---@param names table<string, string>
local function check_names(service, names)
  if type(names) ~= "table" then
    service:fail("add_names needs a table from names to addresses after the hosts")
  end
  for name, address in pairs(names) do
    if type(name) ~= "string" or not name:find("^%w[%w_.-]*$") then
      service:fail(("add_names: '%s' is not a host name"):format(name))
    elseif type(address) ~= "string"
        or not (address:find("^%d+%.%d+%.%d+%.%d+$") or address:find("^%x*:[%x:.]+$")) then
      service:fail(("add_names: '%s', given for %s, is not an IP address"):format(address, name))
    end
  end
end

---@param service e2c.Service
---@param hosts e2c.Host[]
---@param names table<string, string>
---@return e2c.Host[] faulty those on which a name is wrong
---@return string[] wrong for each, its wrong names as WRONG takes them
---@return { host: e2c.Host, line: string }? proven a wrong name whose look-up did end
local function check_resolution(service, hosts, names)
  local faulty, misresolved, verified = {}, {}, nil
  local missing_by_host, slow = nodes.find_misresolved(service, hosts, names)
  for i, missing in ipairs(missing_by_host) do
    local lines = {} ---@type string[]
    for name, address in pairs(missing) do
      lines[#lines + 1] = name .. " " .. address
      verified = verified or not slow[i][name] and { host = hosts[i], line = lines[#lines] } or nil
    end
    table.sort(lines)
    if #lines > 0 then
      faulty[#faulty + 1] = hosts[i]
      misresolved[#faulty] = table.concat(lines, "\n")
    end
  end
  return faulty, misresolved, verified
end

---@param service e2c.Service
---@param host e2c.Host
---@param wrong string
local function warn_slow_lookups(service, host, misresolved)
  service:warn(("%s: the look-up of %s took too long, so its address is not checked"):format(
    host.name, misresolved:match("%S+")))
end

---@param service e2c.Service
---@param hosts e2c.Hosts
---@param names table<string, string>
return function(service, hosts, names)
  check_names(service, names)
  local faulty, misresolved, verified = check_resolution(service, nodes.list(hosts), names)
  if #faulty == 0 then
    return
  end
  local ok, results = pcall(service.run, service, faulty, set_names, {
    user = "root", check = false, env = function(_, i) return { WRONG = misresolved[i] } end })
  if not ok and not verified then
    return warn_slow_lookups(service, faulty[1], misresolved[1])
  elseif not ok then
    service:fail(("cannot add '%s' to /etc/hosts: %s"):format(verified.line, results),
                 "give e2c root on the nodes, or have the names added there")
  end
  for _, result in ipairs(results) do
    if result.rc ~= 0 then
      service:fail(("%s: cannot edit /etc/hosts: %s"):format(result.host.name,
                                                             nodes.get_failure_reason(result)))
    end
  end
  faulty, misresolved, verified = check_resolution(service, faulty, names)
  if verified then
    service:fail(("%s: /etc/hosts has '%s', but the name does not resolve to that address"):format(
                   verified.host.name, verified.line),
                 "put 'files' first for hosts in /etc/nsswitch.conf, and flush any nscd cache")
  elseif #faulty > 0 then
    warn_slow_lookups(service, faulty[1], misresolved[1])
  end
end

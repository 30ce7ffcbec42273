---@meta
-- The plugin API, for editors that use the Lua language server. docs/plugins.md describes it.

---@class e2c.Host
---@field name string its inventory_hostname
---@field address string on the experiment network
---@field address6? string
---@field device? string
---@field placeholder boolean true when planning, before there are nodes

---@class e2c.Param
---@field type? "string"|"integer"|"number"|"boolean"|"list"|"map"|"any"
---@field default? any
---@field required? boolean
---@field choices? any[]
---@field min? number
---@field max? number
---@field help? string

---@class e2c.Registration
---@field hosts? e2c.Host[] defaults to all of the service's hosts
---@field sub_service? string
---@field port? integer for `_self.url`
---@field extra? table<string, any>[] fields of `_self`: a table for each host, by position

-- Where a value is an e2c.Each, a function may give it for each host and its position.
---@alias e2c.Each<T> T|fun(host: e2c.Host, position: integer): T
---@alias e2c.Hosts e2c.Host|e2c.Host[]
---@alias e2c.Command string|string[]

---@class e2c.ProcessOptions
---@field env? e2c.Each<table<string, string|number>>
---@field cwd? e2c.Each<string>
---@field stdin? e2c.Each<string> never logged
---@field user? e2c.Each<string>

---@class e2c.RunOptions: e2c.ProcessOptions
---@field check? boolean true raises an error on failure; false returns the result
---@field timeout? number seconds, after which it is killed and its rc is 124

---@class e2c.SpawnOptions: e2c.ProcessOptions
---@field name? string for its output files; it replaces an earlier process of that name

---@class e2c.PutOptions
---@field content? e2c.Each<string>
---@field src? e2c.Each<string> a file in the artifacts directory
---@field companion? e2c.Each<string> a file that is installed with e2c
---@field mode? string such as "0644"
---@field user? string

---@class e2c.Result
---@field host e2c.Host
---@field rc integer
---@field stdout string
---@field stderr string
---@field truncated? boolean only the end of the output was kept
---@field timed_out? boolean

---@class e2c.Interface
---@field device string
---@field address string
---@field prefix integer
---@field family 4|6

---@class e2c.Facts
---@field host e2c.Host
---@field cores integer those that its processes may use
---@field memory_bytes integer
---@field memlock_bytes integer math.maxinteger for no limit
---@field memlock_hard_bytes integer
---@field shm_bytes integer free in /dev/shm
---@field addresses string[] without loopback and link-local ones
---@field interfaces e2c.Interface[]
---@field rdma e2c.RdmaDevice[] its RDMA devices
---@field user string
---@field uid integer
---@field home string
---@field hostname string
---@field arch string
---@field directory string the agent's own

---@class e2c.SshServer
---@field host e2c.Host
---@field port integer
---@field user string
---@field is_own boolean e2c started it
---@field keys string[] its public host keys

---@class e2c.Service
---@field name string
---@field id string what its ids begin with
---@field layer string
---@field layer_id integer
---@field service_id integer
---@field hosts e2c.Host[]
---@field params table<string, any>
---@field metadata table<string, any>
---@field env table<string, any>
---@field roles string[]
---@field check_rdma fun(self: e2c.Service, hosts: e2c.Hosts, options?: e2c.Rdma): e2c.RdmaPort[]
---@field expect_rdma fun(self: e2c.Service) in assign: has `plan` warn that shaping misses RDMA
---@field docker fun(self: e2c.Service, options: table): table[]
---@field [string] any the plugin's own notes
local service = {}

---Gives hosts their ids. In assign only.
---@param registration? e2c.Registration
function service:register(registration) end

---Adds fields to `_self`, for this command and later ones.
---@param hosts e2c.Hosts
---@param fields e2c.Each<table<string, any>>
function service:set_vars(hosts, fields) end

---Runs a shell line, or a list of words, on all the hosts at once.
---@param hosts e2c.Hosts
---@param command e2c.Each<e2c.Command>
---@param options? e2c.RunOptions
---@return e2c.Result[]
function service:run(hosts, command, options) end

---Starts a process that runs until the service is finalized.
---@param hosts e2c.Hosts
---@param command e2c.Each<e2c.Command>
---@param options? e2c.SpawnOptions
function service:spawn(hosts, command, options) end

---Waits until each host accepts a TCP connection.
---@param hosts e2c.Hosts
---@param port e2c.Each<integer>
---@param options? { timeout?: number, address?: e2c.Each<string> }
function service:wait_for_port(hosts, port, options) end

---Writes a file, and its directories.
---@param hosts e2c.Hosts
---@param path e2c.Each<string>
---@param options e2c.PutOptions
---@return string[] paths on each host
function service:put(hosts, path, options) end

---Reads a file, or saves it in the result directory.
---@param hosts e2c.Hosts
---@param path e2c.Each<string>
---@param dest? e2c.Each<string>
---@return string[] contents or, with `dest`, the saved files' paths
function service:get(hosts, path, dest) end

---Writes a file in the result directory.
---@param path string
---@param text string
---@return string path
function service:save(path, text) end

---Reads an MPI trace in the artifacts directory. In assign, without that directory,
---it returns nothing.
---@param src string
---@return { ranks?: integer, omitted?: string[], fault?: string }
function service:check_trace(src) end

---@param hosts e2c.Hosts
---@return e2c.Facts[]
function service:facts(hosts) end

---Makes names resolve to addresses, through /etc/hosts.
---@param hosts e2c.Hosts
---@param names table<string, string>
function service:add_names(hosts, names) end

---Lets the hosts log in to each other by name and by address.
---@param hosts e2c.Hosts
---@param options? { optional: boolean }
---@return e2c.SshServer[]? servers
---@return string? why_not with `optional`, when a node cannot have SSH at all
function service:enable_ssh(hosts, options) end

---Reports an error at one of the service's keys. In assign it returns, and elsewhere it raises.
---@param key string
---@param text string
---@param hint? string
function service:param_error(key, text, hint) end

---Raises an error that has a likely fix.
---@param text string
---@param hint? string
function service:fail(text, hint) end

---@param ... any
function service:log(...) end

---@param ... any
function service:warn(...) end

---Reports a violation of `results_incomplete`; in `assign`, a warning.
---@param ... any
function service:report_incomplete(...) end

---@param word string|number
---@return string quoted for a shell line
function service:quote(word) end

---@class e2c.Plugin
---@field params? table<string, e2c.Param>
---@field vars? string[]|table<string, string> the fields that set_vars adds on the nodes
---@field assign? fun(service: e2c.Service)
---@field deploy? fun(service: e2c.Service)
---@field before_launch? fun(service: e2c.Service)
---@field finalize? fun(service: e2c.Service)

---@class e2c.Rdma
---@field register_bytes? number|fun(host: e2c.Host): number memory to register in trial
---@field memlock_bytes? number|fun(host: e2c.Host): number what the memlock limit must cover
---@field port? string|fun(host: e2c.Host): string "mlx5_0", "mlx5_0:1", "1" or a network device
---@field verify? boolean false only chooses the ports

---@class e2c.RdmaPort
---@field host e2c.Host
---@field device string
---@field port integer
---@field link_layer "infiniband"|"ethernet"
---@field mtu integer
---@field software boolean
---@field address? string
---@field netdev? string
---@field gid_index? integer

---@class e2c.RdmaDevice
---@field name string
---@field guid string
---@field transport "infiniband"|"iwarp"
---@field software boolean
---@field ports table[] each with port, state, link_layer, mtu, gids and addresses

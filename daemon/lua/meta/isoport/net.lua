---@meta isoport.net
-- The `isoport.net` module, for the Lua language server. docs/sockets.md has the rules.
-- A timeout is in milliseconds; without one, an operation waits as long as it takes.
-- luacheck: ignore 212 241

local net = {}

---@alias net.Address string "HOST:PORT", "[IPV6]:PORT", or a Unix socket's absolute path.

---It can be sent in a message, which hands it over, and can be a `<close>` variable.
---@class net.Socket
---@field address net.Address? Its own.
---@field port integer? Of its own address.
---@field remote_address net.Address? Its peer's.
---@field closed boolean Also true once it is handed over.
local Socket = {}

---Returns at once; what was written is still sent. Closing twice is harmless.
function Socket:close() end

---@class net.Listener: net.Socket
local Listener = {}

---@param timeout number?
---@return net.Connection
function Listener:accept(timeout) end

---@class net.Connection: net.Socket
---@field partial boolean Whether the last line read was cut short by the end of the stream.
local Connection = {}

---`size` bytes, and fewer only at the end; or without `size`, what is there. Nil at the end of the stream.
---@param size integer?
---@param timeout number?
---@return string?
function Connection:read(size, timeout) end

---A line without its LF or CRLF. Nil at the end of the stream.
---@param timeout number?
---@param longest integer? A longer line raises `too_large`. Default: 65536.
---@return string?
function Connection:read_line(timeout, longest) end

---`read_line` as an iterator. The timeout is for each line.
---@param timeout number?
---@param longest integer?
---@return fun(): string?
function Connection:lines(timeout, longest) end

---Suspends until the system has taken all of it.
---@param data string|iso.Bytes
---@param timeout number?
---@return true
function Connection:write(data, timeout) end

---Ends the stream after what has been written. Reading goes on.
function Connection:shutdown() end

---@class net.Udp: net.Socket
local Udp = {}

---@param timeout number?
---@return string data
---@return net.Address sender
function Udp:receive(timeout) end

---@param data string|iso.Bytes
---@param address net.Address? Numeric or localhost; none on a connected socket.
---@param timeout number?
---@return true
function Udp:send(data, address, timeout) end

---Needs a `listen` grant. Port 0 is any free one.
---@param address net.Address
---@return net.Listener
function net.listen(address) end

---Needs a `connect` grant.
---@param address net.Address
---@param timeout number? Default: 30000.
---@return net.Connection
function net.connect(address, timeout) end

---With an address it needs a `listen` grant; without, any `connect` grant.
---@param address net.Address?
---@return net.Udp
function net.udp(address) end

---A UDP socket with one peer. Needs a `connect` grant.
---@param address net.Address
---@param timeout number? For resolving the name. Default: 30000.
---@return net.Udp
function net.connect_udp(address, timeout) end

return net

---@meta isoport.store
-- The `isoport.store` module, for the Lua language server. docs/store.md has the rules.
-- Each function needs the grant `store`, and raises an iso.Error. Only `sync` suspends.
-- luacheck: ignore 212 241

local store = {}

---A copy of the key's value, or nil if it has none.
---@param key string
---@return any
function store.get(key) end

---Sets the key's value, or deletes the key if the value is nil. The write commits when the event next
---suspends or ends, together with the event's other writes.
---@param key string At most 1,024 bytes.
---@param value any Any message without a port, a capability or a socket.
function store.set(key, value) end

---The keys that begin with the prefix, in byte order.
---@param prefix string? Default: every key.
---@return string[]
function store.keys(prefix) end

---Suspends until all of the isolate's earlier writes are on the disk.
function store.sync() end

return store

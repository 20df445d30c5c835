---@meta isoport.fs
-- The `isoport.fs` module, for the Lua language server. docs/files.md has the rules.
-- Each function suspends its event, and raises an iso.Error. A relative path starts at the script's folder.
-- luacheck: ignore 212 241

local fs = {}

---The whole file. Raises `not_found` if there is none.
---@param path string
---@return string
function fs.read(path) end

---Sets the file's content in one step, and returns when that is on the disk.
---@param path string
---@param data string|iso.Bytes
function fs.replace(path, data) end

---As `replace`, but does not wait for the disk: a power cut may lose the file's content.
---@param path string
---@param data string|iso.Bytes
function fs.write(path, data) end

---Adds to the end of the file, which it makes if need be. Does not wait for the disk.
---@param path string
---@param data string|iso.Bytes
function fs.append(path, data) end

---The names in a folder, in byte order.
---@param path string
---@return string[]
function fs.list(path) end

---@class fs.Facts
---@field kind "file"|"folder"|"other"
---@field size integer In bytes.
---@field modified number Wall-clock milliseconds, as `iso.time()`.

---What is at the path, or nil if nothing is.
---@param path string
---@return fs.Facts?
function fs.stat(path) end

---Removes a file, a link or an empty folder.
---@param path string
function fs.remove(path) end

---Makes a folder, with any that are missing from the granted one down. It may exist already.
---@param path string
function fs.mkdir(path) end

return fs

-- Serves "errands". A call of {name, text} runs that errand, which takes the text on a detour and returns it.
local iso = require "isoport"
local errands = {}

function errands.messages(text)
  local echo = iso.port(function(message) return message end, {label = "echo"})
  iso.register("echo", echo, "pool")
  local reply = iso.lookup("echo", 1000):call({text = text, bytes = iso.bytes(text:rep(100))}, -1)
  assert(reply.bytes == iso.bytes(text:rep(100)), "WRONG bytes")
  local inbox = iso.port()
  iso.watch(echo, inbox)
  echo:close()
  assert(inbox:receive().reason == "closed", "WRONG reason")
  local is_sent, code = inbox:send(iso.json.encode(reply))
  assert(is_sent, code)
  return iso.json.decode(inbox:receive()).text
end

function errands.timers(text)
  local done = iso.completer()
  iso.periodic(1, function(timer)
    timer:cancel()
    done:complete(text)
  end)
  iso.sleep(1)
  return iso.run_zoned(function() return iso.all{done.future, iso.future(os.time)}:await()[1] end)
end

function errands.children(text)
  local upvalue = {text}
  return iso.run(function() return require("identity")(upvalue[1]) end)
end

function errands.errors(text)
  local _, raised = pcall(iso.call, iso.port(function() error({text = text}) end), nil, -1)
  if raised.code ~= "failed" then error(raised) end
  return assert(raised.data, "no memory for its data").text
end

function errands.files(text)
  local fs = require "isoport.fs"
  fs.mkdir("data")
  fs.write("data/text", text)
  assert(fs.list("data")[1] == "text", "WRONG listing")
  return fs.read("data/text")
end

function errands.sockets(text)
  local net = require "isoport.net"
  local server <close> = net.listen("127.0.0.1:0")
  local near <close> = net.connect(server.address)
  local far <close> = server:accept()
  near:write(text .. "\n")
  return far:read_line()
end

function errands.jobs(text)
  iso.register("work", iso.port(function(message) return message end), "pool")
  iso.cancel_job(iso.enqueue("work", text, {delay = 60000}))
  return iso.wait_job(iso.enqueue("work", text), -1)
end

function errands.store(text)
  local store = require "isoport.store"
  store.set("old", true)
  store.set("text", {text})
  store.sync()
  store.set("old", nil)
  assert(table.concat(store.keys("")) == "text", "WRONG keys")
  return store.get("text")[1]
end

iso.on_reload(function() return "snapshot" end)
iso.register("errands", iso.port(function(order)
  if type(order) == "table" then return errands[order[1]](order[2]) end
  print(order)
  return order
end))

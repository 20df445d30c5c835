-- The twin of worker.py. Its argument gives the concurrency for each queue. The scribe writes its records.
local iso = require "isoport"
local queues = ...

local function work(queue, job)
  local id, attempt = iso.job()
  local action = job.plan[math.min(attempt, #job.plan)]
  local name = iso.addressed()
  local function note(verb)
    iso.call("scribe", { verb = verb, queue = queue, tag = job.tag, id = id, attempt = attempt, by = "lua",
                         name = name })
  end
  note("start")
  iso.sleep(action == "hang" and job.hang_ms or job.work_ms)
  note("end")
  if action == "fail" then error("on purpose") end
  if action ~= "finish" then return { job.tag, attempt } end
end

iso.lookup("scribe", true)
for queue, concurrency in pairs(queues) do
  local port = iso.port(function(job) return work(queue, job) end)
  iso.register(queue, port, "pool", { concurrency = concurrency })
end

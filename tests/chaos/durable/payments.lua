-- Keeps a total in a store, and beside it how often each payment was applied, which must be once.
local iso, store = require "isoport", require "isoport.store"

local function pay(job)
  local _, attempt = iso.job()
  local action = job.plan[math.min(attempt, #job.plan)]
  if action == "hang" then iso.sleep(job.hang_ms) end -- so that it writes after its attempt has timed out
  store.set("total", (store.get("total") or 0) + job.amount)
  store.set("paid:" .. job.tag, (store.get("paid:" .. job.tag) or 0) + 1)
  if action == "fail" then error("on purpose") end
  if action ~= "finish" then return { job.tag, attempt } end
end

local function report(wants_payments)
  local paid = iso.map {}
  for _, key in ipairs(wants_payments and store.keys("paid:") or {}) do
    paid[key:sub(#"paid:" + 1)] = store.get(key)
  end
  return { total = store.get("total") or 0, paid = paid }
end

iso.register("payments", iso.port(pay), "pool", { concurrency = 8 })
iso.register("ledger", iso.port(report))

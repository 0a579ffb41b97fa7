-- The driver's host in Redis: one TIME, one MGET, and one SET for each counter that changed.
--
-- KEYS     the counters
-- ARGV[1]  the time (0 for the server's own), then the terms
-- ARGV[2]  two bytes for each step, then one for each counter: 1 if it is a plain integer
-- Returns  doubles: the time, then four for each step. The time alone means that a term's window was not the current
--          one, and that nothing was charged.
--
-- Redis has no rollback, so nothing is written until everything is decided.

local driver = require("driver")

local call, pack, unpack_bytes = redis.call, struct.pack, struct.unpack
local keys, packed = KEYS, ARGV[1]

local now, at = unpack_bytes("<d", packed)
if now == 0 then
  local time = call("TIME")
  now = time[1] * 1000000 + time[2]
end

local TERM, TERM_BYTES = "<BBBBBBdddddddddd", 86
local terms = {} ---@type Term[]
for i = 1, (#packed - 8) / TERM_BYTES do
  local term = driver.term(unpack_bytes(TERM, packed, at + (i - 1) * TERM_BYTES))
  if term.finish > 0 and (now < term.start or now >= term.finish) then
    return pack("<d", now)
  end
  terms[i] = term
end

local steps = { ARGV[2]:byte(1, -1) }
local plain_from = #steps - #keys

-- A key of another type reads as absent. That and a value that we cannot have written start afresh, and are replaced.
local values = call("MGET", unpack(keys))
local counters = {} ---@type number[]
for i = 1, #keys do
  local value, a, b, c = values[i], 0, 0, 0
  if value then
    if steps[plain_from + i] == 1 then
      b = tonumber(value) or -1
    elseif #value == 24 then
      a, b, c = unpack_bytes("<ddd", value)
    end
    if not (a >= 0 and b >= 0 and c >= 0 and a + b + c < 2 ^ 55 and a % 1 + b % 1 + c % 1 == 0) then
      a, b, c = 0, 0, 0
    end
  end
  values[i] = a
  local n = 4 * i
  counters[n - 3] = 0
  counters[n - 2] = a
  counters[n - 1] = b
  counters[n] = c
end

local out = {} ---@type number[]
driver.decide(now, terms, steps, plain_from / 2, counters, out)

local expiry_of, expiry = 0, ""
for i = 1, #keys do
  local n = 4 * i
  local whole_at, a = counters[n - 3], counters[n - 2]
  if whole_at > 0 then
    local value = steps[plain_from + i] == 1 and string.format("%d", counters[n - 1])
      or pack("<ddd", a, counters[n - 1], counters[n])
    if whole_at == a and a == values[i] then
      -- The same window as before, so the key has its expiry.
      call("SET", keys[i], value, "KEEPTTL")
    else
      if whole_at ~= expiry_of then
        expiry_of, expiry = whole_at, string.format("%d", (whole_at - now + 999) / 1000 + 1000)
      end
      call("SET", keys[i], value, "PX", expiry)
    end
  end
end

return pack("<d" .. ("dddd"):rep(plain_from / 2), now, unpack(out))

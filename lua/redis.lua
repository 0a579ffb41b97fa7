-- The driver's host in Redis: one TIME, one MGET, and one SET for each counter that changed.
--
-- KEYS     the counters; or none, if they are in several slots and so come as `slots.lua` says
-- ARGV[1]  the time (0 for the server's own), then the terms
-- ARGV[2]  two bytes for each step, then one for each counter: its `Encoding`, as `src/store/term.rs` numbers it
-- ARGV[3]  only with sets of holders: see `holders.lua`
-- Returns  The time as a double, then four doubles for each step. The time alone means that a
--          term's window was not the current one, and that nothing was charged.
--
-- Redis has no rollback, so nothing is written until everything is decided.

local new_term, decide = require("driver") ---@cast decide function

local call, pack, unpack_bytes = redis.call, struct.pack, struct.unpack
local keys, values, packed = KEYS, nil, ARGV[1] ---@type string[], any, string
if not keys[1] then
  keys, values = require("slots")()
  if not values then
    return { err = "TRYAGAIN send each slot's keys by themselves" }
  end
end

local now, at = unpack_bytes("<d", packed)
if now == 0 then
  local time = call("TIME")
  now = time[1] * 1000000 + time[2]
end

local terms, has_holders = {}, false ---@type Term[], boolean
for i = 1, (#packed - 8) / TERM_BYTES do
  local term = new_term(unpack_bytes(TERM_FORMAT, packed, at + (i - 1) * TERM_BYTES))
  if term.finish > 0 and (now < term.start or now >= term.finish) then
    return pack("<d", now)
  end
  terms[i], has_holders = term, has_holders or term.encoding == 3
end

local steps = { ARGV[2]:byte(1, -1) }
local encodings = #steps - #keys
local count = encodings / 2

-- Both start at their full size, as zeros. A table that grows is copied each time it doubles.
local zeros = ("\0"):rep(4 * count)
local counters, out = { zeros:byte(1, 4 * #keys) }, { zeros:byte(1, -1) } ---@type number[], number[]

-- A key of another type reads as absent. That and a value that we cannot have written start afresh, and are replaced.
values = values or call("MGET", unpack(keys))
for i = 1, #keys do
  local value = values[i]
  if value then
    local encoding, a, b, c = steps[encodings + i], 0, 0, 0
    if encoding == 2 then
      b = tonumber(value) or -1
    elseif #value == 24 then
      a, b, c = unpack_bytes("<ddd", value)
    end
    if a >= 0 and b >= 0 and c >= 0 and a + b + c < 2 ^ 55 and a % 1 + b % 1 + c % 1 == 0 then
      local n = 4 * i
      counters[n - 2], counters[n - 1], counters[n] = a, b, c
      -- The end of a window that is in use, which fixes the key's expiry.
      values[i] = encoding == 1 and b > 0 and a
    end
  end
end

local store_holders = has_holders and require("holders")(keys, now, terms, steps, count, counters)
decide(now, terms, steps, count, counters, out)
if store_holders then
  store_holders(out)
end

local last_life, life_text = 0, ""
for i = 1, #keys do
  local n = 4 * i
  local whole_at = counters[n - 3]
  if whole_at > 0 then
    local a, b = counters[n - 2], counters[n - 1]
    local value = steps[encodings + i] == 2 and string.format("%d", b) or pack("<ddd", a, b, counters[n])
    if a == values[i] and b > 0 then
      call("SET", keys[i], value, "KEEPTTL")
    else
      local life = whole_at - now + 999
      life = (life - life % 1000) / 1000 + 1000
      if life ~= last_life then
        last_life, life_text = life, string.format("%d", life)
      end
      call("SET", keys[i], value, "PX", life_text)
    end
  end
end

return pack("<d" .. ("dddd"):rep(count), now, unpack(out, 1, 4 * count))

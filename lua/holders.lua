-- Keeps the holders of places and reservations in Redis, for `redis.lua`. `src/store/holders.rs` has the ops.
--
-- A counter's holders are a sorted set, scored by when they expire, so a step takes about as long however many there
-- are. ARGV[3] has a member for each step on such a set: eight bytes that name the holder, then its amount as a double.
--
-- Removals come before the decisions. They are safe to repeat, and no decision takes one back.

local call, try = redis.call, redis.pcall

--- In milliseconds: longer than any timeout. A set that is empty goes at once.
local LIFE = "90000000"
--- The most amounts that are added up, which bounds the time of a script.
local MOST_ADDED = "10000"

--- How many hold the key now, and how many have expired since that was last asked.
---@param key string
---@param now string
---@return number holders, number expired
local function count_holders(key, now)
  local holders = try("ZCARD", key)
  if type(holders) == "table" then
    -- A key of another type is replaced. Any other error comes again.
    call("PEXPIRE", key, "0")
    holders = call("ZCARD", key)
  end
  local expired = holders > 0 and call("ZREMRANGEBYSCORE", key, "-inf", now) or 0
  return holders - expired, expired
end

--- The amounts of the holders that expire at some time or later.
---@param key string
---@param from number
---@return number
local function add_up(key, from)
  local sum = 0
  for _, member in ipairs(call("ZRANGEBYSCORE", key, string.format("%d", from), "+inf", "LIMIT", "0", MOST_ADDED)) do
    sum = sum + (#member == 16 and struct.unpack("<d", member, 9) or 0)
  end
  return sum
end

--- Fills in the sets' counters. The function that it returns stores what the driver then decided.
---@param keys string[]
---@param now number
---@param terms Term[]
---@param steps integer[]
---@param count integer
---@param counters number[]
---@return fun(out: number[])
return function(keys, now, terms, steps, count, counters)
  local members = ARGV[3]
  -- The steps on sets, and for each whether it removed its holder or how many holders it found expired.
  local own, found, size = {}, {}, 0 ---@type integer[], (boolean|number)[], integer
  for i = 1, count do
    local t = terms[steps[2 * i]]
    if t.encoding == 3 then
      size = size + 1
      own[size], found[size] = i, 0
      if t.cost <= -2 ^ 53 then
        call("PEXPIRE", keys[steps[2 * i - 1]], "0")
      elseif t.cost < 0 then
        found[size] = try("ZREM", keys[steps[2 * i - 1]], members:sub(16 * size - 15, 16 * size)) == 1
      end
    end
  end

  local counted, now_text = {}, string.format("%d", now) ---@type table<integer, boolean>, string
  for j = 1, size do
    local key = steps[2 * own[j] - 1]
    if not counted[key] and terms[steps[2 * own[j]]].cost >= 0 then
      counted[key] = true
      counters[4 * key - 2], found[j] = count_holders(keys[key], now_text)
    end
  end

  return function(out)
    local period, expires
    for j = 1, size do
      local o, key, t = 4 * own[j], steps[2 * own[j] - 1], terms[steps[2 * own[j]]]
      if t.cost < 0 then
        out[o - 3] = found[j] == true and 3 or 1
      else
        out[o] = found[j] --[[@as number]]
        if t.receipt > 0 then
          out[o - 2] = add_up(keys[key], t.receipt)
        elseif out[o - 3] % 4 == 3 then
          if t.period ~= period then
            period, expires = t.period, string.format("%d", now + t.period)
          end
          call("ZADD", keys[key], expires, members:sub(16 * j - 15, 16 * j))
          if counted[key] then
            counted[key] = false
            call("PEXPIRE", keys[key], LIFE)
          end
        end
      end
      -- There is no value to write.
      counters[4 * key - 3] = 0
    end
  end
end

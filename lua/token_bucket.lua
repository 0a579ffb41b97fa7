-- A burst at once, then a steady rate. The counter holds a time, and the tokens missing then: `whole` of them and
-- `part` / period of another. Counting in such parts loses nothing, however often the bucket is touched.
-- The receipt is the time at which the tokens that were missing before the charge will be back.

local muldiv = require("muldiv")

--- No wait is reported as longer than these 100 years, which keeps times exact.
local LONGEST = 3153600000000000

--- Takes away what the rate restores in some time. Nothing goes below 0.
---@param term Term
---@param whole number
---@param part number
---@param time number
---@return number whole, number part
local function restore(term, whole, part, time)
  local period = term.period
  local tokens, parts = muldiv(time, term.rate, 0, period)
  whole, part = whole - tokens, part - parts
  if part < 0 then
    whole, part = whole - 1, part + period
  end
  if whole < 0 then
    return 0, 0
  end
  return whole, part
end

--- The time that the rate needs to restore some tokens.
---@param term Term
---@param whole number
---@param part number
---@return number rounded_up, number rounded_down
local function time_for(term, whole, part)
  local rate = term.rate
  if whole < 0 or whole + part == 0 then
    return 0, 0
  elseif rate == 0 then
    return term.period, term.period
  end
  local time, rest = muldiv(whole, term.period, part, rate)
  if time >= LONGEST then
    return LONGEST, LONGEST
  end
  return rest > 0 and time + 1 or time, time
end

--- Gives tokens back. An undo gives back only those that the rate has not already restored, since others may have
--- spent the rest again.
---@param term Term
---@param tokens number
---@param at number
---@param whole number
---@param part number
---@param queue Queue?
---@return number whole, number part
local function give_back(term, tokens, at, whole, part, queue)
  local undo, parts = term.receipt > 0, 0
  if undo and at > term.receipt then
    tokens, parts = restore(term, tokens, 0, at - term.receipt)
  end
  local new_whole, new_part = whole - tokens, part - parts
  if new_part < 0 then
    new_whole, new_part = new_whole - 1, new_part + term.period
  end
  if new_whole < 0 then
    return 0, 0
  elseif undo and queue and not queue.is_last(term, at, select(2, time_for(term, new_whole, new_part))) then
    return whole, part
  end
  return new_whole, new_part
end

---@type Step
local function step(term, now, cost, force, at, whole, part, queue)
  -- The debt is one further bucket at most, also when the limit has been lowered since.
  local capacity = term.capacity
  local most = capacity < 2 ^ 52 and 2 * capacity or 2 ^ 53
  -- Only a call that passes writes that down, so what was used under a higher limit is still there if it returns.
  if whole > most and cost < 0 then
    whole = math.max(whole + cost, 0)
    local _, left, reset, whole_at = step(term, now, 0, false, at, whole, 0, queue)
    return true, left, reset, whole_at, whole_at, at, whole, 0
  elseif whole >= most then
    whole, part, force = most, 0, force and whole == most
  end
  -- After the clock steps back, the bucket stands still until the clock has caught up.
  if now > at then
    if cost > 0 and term.receipt > 0 then
      -- A cost that is written late has been refilling for as long as the bucket was full without it.
      local full_for = now - math.max(term.receipt, at + time_for(term, whole, part))
      cost = full_for > 0 and math.max(cost - muldiv(full_for, term.rate, 0, term.period), 0) or cost
    end
    if whole + part > 0 then
      whole, part = restore(term, whole, part, now - at)
    end
    at = now
  end

  local changed = false
  if cost < 0 then
    changed = whole + part > 0
    whole, part = give_back(term, -cost, at, whole, part, queue)
  end

  local left = capacity - whole - (part > 0 and 1 or 0)
  local need = cost > 0 and cost or 1
  local backlog, turn = time_for(term, whole, part)
  local queued = cost > 0 and queue
  local fits = cost < 0 or (need <= left and not (queued and queued.too_early(term, backlog) > 0))
  if cost > 0 and (fits or force) then
    if cost < most - whole then
      whole, changed = whole + cost, true
    elseif whole < most then
      whole, part, changed = most, 0, true
    end
    backlog = time_for(term, whole, part)
  end

  local reset = backlog > 0 and at - now + backlog or 0
  if not fits then
    if need > capacity then
      reset = term.period
    else
      local room = time_for(term, whole - (capacity - need), part)
      reset = at - now + math.max(room, queued and queued.too_early(term, backlog) or 0)
    end
  end
  if changed then
    return fits, left, reset, at + turn, at + backlog, at, whole, part
  end
  return fits, left, reset, at + turn
end

return step

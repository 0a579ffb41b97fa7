-- About so many in any span of a window's length. The counter holds its window's end, which is also the receipt, the
-- use in that window, and the use in the one before, which weighs less as the window passes.

local muldiv = require("muldiv")

--- What the previous window still weighs, rounded up.
---@param previous number
---@param ahead number The time until this window ends.
---@param length number
---@return number
local function carried(previous, ahead, length)
  if ahead >= length then
    return previous
  end
  local whole, part = muldiv(previous, ahead, 0, length)
  return part > 0 and whole + 1 or whole
end

---@type Step
return function(term, now, cost, force, ends, current, previous)
  local rate, period, start, finish, after = term.rate, term.period, term.start, term.finish, term.after
  if finish == 0 then
    start = now - now % period
    finish, after = start + period, start + 2 * period
  end
  if ends <= now then
    current, previous = 0, ends >= start and current or 0
  elseif ends ~= finish then
    -- The clock stepped back, or the windows' first day changed. The counter's window stays in force until its end.
    start, finish, after = ends - period, ends, ends + period
  end
  local length = finish - start

  local changed = false
  if cost < 0 then
    if term.receipt == 0 then
      -- A refund reaches into the previous window, and the largest one clears both.
      changed = current + previous > 0
      previous = cost <= -2 ^ 53 and 0 or math.max(previous + math.min(current + cost, 0), 0)
    else
      changed = current > 0 and term.receipt == finish
    end
    current = changed and math.max(current + cost, 0) or current
  end

  local left = rate - current - (previous > 0 and carried(previous, finish - now, length) or 0)
  local need = cost > 0 and cost or 1
  local fits = cost < 0 or need <= left
  if cost > 0 and term.receipt > 0 and term.receipt <= now then
    -- A cost that is written late counts in its own window, unless that no longer weighs.
    changed = term.receipt == start
    previous = changed and math.min(previous + cost, 2 ^ 53) or previous
    fits = true
  elseif cost > 0 and (fits or force) then
    current, changed = current + cost, true
    current = current < 2 ^ 53 and current or 2 ^ 53
  end

  local whole_at = current > 0 and after or previous > 0 and finish or now
  local reset_at = whole_at
  if not fits then
    if need > rate then
      reset_at = now + length
    elseif current <= rate - need then
      reset_at = finish - muldiv(rate - need - current, length, 0, previous)
    else
      reset_at = after - muldiv(rate - need, after - finish, 0, current)
    end
  end
  if changed then
    return fits, left, reset_at - now, finish, whole_at, finish, current, previous
  end
  return fits, left, reset_at - now, finish
end

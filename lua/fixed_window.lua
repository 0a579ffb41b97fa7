-- So many in each window of the clock. The counter holds its window's end, which is also the receipt, and the use.

---@type Step
return function(term, now, cost, force, ends, used)
  -- A counter's window stays in force until its end, also if the clock steps back or the windows' first day changes.
  -- A plain integer has no end, since its key names its window.
  if ends <= now then
    ends, used = term.finish, term.encoding == 2 and used or 0
    if ends == 0 then
      local period = term.period
      ends = now - now % period + period
    end
  end

  local left, receipt = term.rate - used, term.receipt
  if cost < 0 then
    if used == 0 or (receipt > 0 and receipt ~= ends) then
      return true, left, ends - now, ends
    end
    used = math.max(used + cost, 0)
    return true, term.rate - used, ends - now, ends, ends, ends, used, 0
  end

  local fits = cost <= left and left > 0
  -- A cost that is written late is void once its window has ended.
  if cost == 0 or (receipt > 0 and receipt <= now) or not (fits or (force and (term.keep == 1 or left > 0))) then
    return fits, left, ends - now, ends
  end
  used = used + cost
  return fits, left, ends - now, ends, ends, ends, used < 2 ^ 53 and used or 2 ^ 53, 0
end

-- So many calls at once. The counter is a set of holders, each with the time at which it expires, and the host keeps
-- it: see `holders.lua`. Here it is only their number. A cost above 0 adds one holder, whatever its size.

--- Nobody knows when a call will end, so one that finds no place is told to try again in a second.
local RETRY_AFTER = 1000000

---@type Step
return function(term, now, cost, _, holders)
  local left = term.rate - holders
  if cost >= 0 and left <= 0 then
    return false, left, RETRY_AFTER, 0
  elseif cost <= 0 then
    return true, left, 0, 0
  end
  return true, left, 0, 0, now + term.period, holders + 1, 0, 0
end

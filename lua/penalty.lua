-- A time in which a counter refuses everything. A cost of 0 looks, one below 0 forgives, and one above 0 begins a
-- penalty of that length, unless one is running. A penalty is remembered for `max_wait` after its end.
--
-- The counter holds when the penalty ends, its length, and when it is forgotten. Between those two times the receipt is
-- its length, from which the caller works out the next.

---@type Step
return function(term, now, cost, _, ends, length, forgotten)
  if cost < 0 and forgotten > now then
    return true, term.rate, 0, 0, now, 0, 0, 0
  elseif now < ends then
    return false, 0, ends - now, 0
  elseif cost <= 0 then
    return true, term.rate, 0, now < forgotten and length or 0
  end
  ends = now + cost
  forgotten = ends + term.max_wait
  return false, 0, cost, 0, forgotten, ends, cost, forgotten
end

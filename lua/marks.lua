-- Marks that one call leaves for a later one, such as a check that awaits its report of usage. A cost above 0 leaves
-- so many, and one below takes them, the oldest first. `left` is how many there were.
--
-- The counter holds the time of the latest mark, the marks left in that time's period, and those from the period
-- before. So a mark lasts for one period, or up to two while others follow it.

---@type Step
return function(term, now, cost, _, latest, newer, older)
  local period = term.period
  if now >= latest + period then
    newer, older = 0, 0
  end
  local marks = newer + older
  if cost > 0 then
    if now - now % period > latest then
      newer, older = 0, newer
    end
    latest, newer = math.max(latest, now), math.min(newer + cost, 2 ^ 52)
  elseif cost < 0 and marks > 0 then
    newer, older = math.max(newer + math.min(older + cost, 0), 0), math.max(older + cost, 0)
  else
    return true, marks, 0, 0
  end
  return true, marks, 0, 0, newer + older > 0 and latest + period or now, latest, newer, older
end

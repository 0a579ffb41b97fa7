-- Makes a call all or nothing. The driver loads this only when a call that has charged something is refused.

--- Puts the counters of a refused call back as they were, then repeats its steps with only the costs that it keeps.
--- Each verdict stands, and a step that fitted reports what is really left.
---@param now number
---@param terms Term[]
---@param steps integer[]
---@param first integer
---@param last integer
---@param counters number[]
---@param saved number[] The counter before each step.
---@param out number[]
return function(now, terms, steps, first, last, counters, saved, out)
  for i = last, first, -1 do
    local n, s = steps[2 * i - 1] * 4, (i - first + 1) * 4
    counters[n - 3], counters[n - 2], counters[n - 1], counters[n] = saved[s - 3], saved[s - 2], saved[s - 1], saved[s]
  end
  for i = first, last do
    local n, t, o = steps[2 * i - 1] * 4, terms[steps[2 * i]], 4 * i
    local fits = out[o - 3] % 2 == 1
    local cost = (t.keep == 1 or out[o - 3] % 4 == 2) and t.cost or 0
    local fits_alone, left, reset, _, whole_at, a, b, c =
      t.step(t, now, cost, true, counters[n - 2], counters[n - 1], counters[n])
    if fits_alone and not fits and t.keep == 2 then
      -- Only the call's own costs before it made this one too large, so it closes no window.
      out[o - 3] = 0
    elseif whole_at then
      counters[n - 3], counters[n - 2], counters[n - 1], counters[n] = whole_at, a, b, c
    end
    if fits then
      out[o - 3], out[o - 2], out[o - 1] = cost > 0 and 3 or 1, left, reset
    end
  end
end

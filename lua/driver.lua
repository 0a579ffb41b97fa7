-- Decides a batch of calls, each all or nothing, against counters held in tables. The hosts, `redis.lua` and
-- `embedded.lua`, fill the tables before and store what changed after.

--- Makes a term from the numbers that `Term::numbers` in `src/store/term.rs` gives.
---@param script integer
---@param encoding integer
---@param keep integer
---@param veto integer
---@param trial integer
---@param inherit integer
---@param last integer
---@param cost number
---@param receipt number
---@param max_wait number
---@param rate number
---@param period number
---@param capacity number
---@param start number
---@param finish number
---@param after number
---@return Term
local function term(script, encoding, keep, veto, trial, inherit, last, cost, receipt, max_wait, rate, period, capacity,
                    start, finish, after)
  -- Redis runs the whole script for every batch, so only the algorithms in use are loaded.
  local step = require(script --[[@as string]])
  return {
    step = step, encoding = encoding, keep = keep, veto = veto == 1, trial = trial == 1, last = last == 1,
    inherit = inherit > 0 and inherit, cost = cost, receipt = receipt, max_wait = max_wait,
    rate = rate, period = period, capacity = capacity, start = start, finish = finish, after = after,
  }
end

--- Runs the steps in order. `steps` has a counter's number and a term's number for each. Counter `n` is at
--- `counters[4n-3]` onwards: when it will be whole (0 until it changes), then its three numbers.
--- Four numbers for each step go to `out`: a code, then left, reset and receipt. The code is 1 if the cost fits, plus 2
--- if it was charged, plus 4 times the wait until anything fits, if nothing does now.
---@param now number
---@param terms Term[]
---@param steps integer[]
---@param count integer
---@param counters number[]
---@param out number[]
local function decide(now, terms, steps, count, counters, out)
  local first, refused, tentative = 1, false, false
  local saved = nil ---@type number[]?
  local number, t, step, cost, force, trial, last
  for i = 1, count do
    local o = 2 * i
    -- Most steps have the term of the one before.
    if steps[o] ~= number then
      number = steps[o]
      t = terms[number]
      step, cost, force, trial, last = t.step, t.cost, t.keep > 0, t.trial, t.last
    end
    local n = steps[o - 1] * 4
    local a, b, c = counters[n - 2], counters[n - 1], counters[n]
    local alone = last and i == first
    if not alone then
      if t.inherit and i > first then
        local before = steps[o - 3] * 4
        local is_behind = t.inherit == 2 and counters[before - 2] == t.finish and counters[before - 1] > b
        if is_behind or t.inherit == 1 and a + b == 0 then
          a, b, c = counters[before - 2], counters[before - 1], counters[before]
        end
      end
      local s = (i - first + 1) * 4
      saved = saved or {}
      saved[s - 3], saved[s - 2], saved[s - 1], saved[s] = counters[n - 3], a, b, c
    end

    local fits, left, reset, receipt, whole_at, new_a, new_b, new_c = step(t, now, cost, force, a, b, c)
    local code = fits and 1 or 0
    if whole_at and trial then
      reset = select(3, step(t, now, 0, false, a, b, c))
    elseif whole_at then
      a, b, c = new_a --[[@as number]], new_b --[[@as number]], new_c --[[@as number]]
      counters[n - 3], counters[n - 2], counters[n - 1], counters[n] = whole_at, a, b, c
      code = cost > 0 and code + 2 or code
    end
    if left <= cost then
      local room, _, wait = step(t, now, 0, false, a, b, c)
      code = room and code or code + 4 * math.min(wait, 2 ^ 50)
    end
    o = 2 * o
    out[o - 3] = code
    out[o - 2] = left
    out[o - 1] = reset
    out[o] = receipt

    if alone then
      first = i + 1
    else
      refused, tentative = refused or (not fits and t.veto), tentative or (code % 4 == 3 and t.keep ~= 1)
      if last then
        if refused and tentative and saved then
          require("take_back")(now, terms, steps, first, i, counters, saved, out)
        end
        first, refused, tentative = i + 1, false, false
      end
    end
  end
end

return term, decide

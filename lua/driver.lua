-- Decides a batch of calls, each all or nothing, against counters held in tables. The hosts, `redis.lua` and
-- `embedded.lua`, fill the tables before and store what changed after.

---@type table<integer, Step>
local algorithms = {}

--- Makes a term from the numbers that `Term::numbers` in `src/store/batch.rs` gives.
---@param algorithm integer
---@param plain integer
---@param keep integer
---@param veto integer
---@param trial integer
---@param last integer
---@param cost number
---@param receipt number
---@param expires number
---@param patience number
---@param rate number
---@param period number
---@param capacity number
---@param start number
---@param finish number
---@param after number
---@return Term
local function term(algorithm, plain, keep, veto, trial, last, cost, receipt, expires, patience, rate, period, capacity,
                    start, finish, after)
  -- Redis runs the whole script for every batch, so only the algorithms in use are loaded.
  local step = algorithms[algorithm]
  if not step then
    step = algorithm == 1 and require("fixed_window")
      or algorithm == 2 and require("sliding_window")
      or algorithm == 3 and require("token_bucket")
      or require("leaky_bucket")
    algorithms[algorithm] = step
  end
  return {
    step = step, plain = plain == 1, keep = keep, veto = veto == 1, trial = trial == 1, last = last == 1,
    cost = cost, receipt = receipt, expires = expires, patience = patience,
    rate = rate, period = period, capacity = capacity, start = start, finish = finish, after = after,
  }
end

--- Runs the steps in order. `steps` has a counter's number and a term's number for each. Counter `n` is at
--- `counters[4n-3]` onwards: when it will be whole (0 until it changes), then its three numbers.
--- Four numbers for each step go to `out`: 1 if it fits plus 2 if it was charged, then left, reset and receipt.
---@param now number
---@param terms Term[]
---@param steps integer[]
---@param count integer
---@param counters number[]
---@param out number[]
local function decide(now, terms, steps, count, counters, out)
  local first, refused, tentative = 1, false, false
  local saved = nil ---@type number[]?
  for i = 1, count do
    local n, t = steps[2 * i - 1] * 4, terms[steps[2 * i]]
    local a, b, c, last, keep, cost = counters[n - 2], counters[n - 1], counters[n], t.last, t.keep, t.cost
    if not last or i > first then
      local s = (i - first) * 4
      saved = saved or {}
      saved[s + 1], saved[s + 2], saved[s + 3], saved[s + 4] = counters[n - 3], a, b, c
    end
    if t.expires > 0 and now >= t.expires then
      cost = 0
    end

    local fits, left, reset, receipt, whole_at, new_a, new_b, new_c = t.step(t, now, cost, keep > 0, a, b, c)
    local code = fits and 1 or 0
    if whole_at and t.trial then
      reset = select(3, t.step(t, now, 0, false, a, b, c))
    elseif whole_at then
      counters[n - 3], counters[n - 2], counters[n - 1], counters[n] = whole_at, new_a, new_b, new_c
      if cost > 0 then
        code = code + 2
        tentative = tentative or (fits and keep ~= 1)
      end
    end
    local o = 4 * i
    out[o - 3] = code
    out[o - 2] = left
    out[o - 1] = reset
    out[o] = receipt
    refused = refused or (not fits and t.veto)

    if last then
      if refused and tentative and saved then
        -- Put the counters back, then repeat the steps with only the costs that a refused call keeps. Each verdict
        -- stands, and a step that fitted reports what is really left.
        for j = i, first, -1 do
          local m, s = steps[2 * j - 1] * 4, (j - first) * 4
          counters[m - 3], counters[m - 2], counters[m - 1], counters[m] =
            saved[s + 1], saved[s + 2], saved[s + 3], saved[s + 4]
        end
        for j = first, i do
          n, t, o = steps[2 * j - 1] * 4, terms[steps[2 * j]], 4 * j
          fits = out[o - 3] % 2 == 1
          cost = (t.keep == 1 or (t.keep == 2 and not fits)) and t.cost or 0
          local _
          _, left, reset, _, whole_at, new_a, new_b, new_c =
            t.step(t, now, cost, true, counters[n - 2], counters[n - 1], counters[n])
          if whole_at then
            counters[n - 3], counters[n - 2], counters[n - 1], counters[n] = whole_at, new_a, new_b, new_c
          end
          if fits then
            out[o - 3], out[o - 2], out[o - 1] = cost > 0 and 3 or 1, left, reset
          end
        end
      end
      first, refused, tentative = i + 1, false, false
    end
  end
end

return { term = term, decide = decide }

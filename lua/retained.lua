-- A fixed window whose key names its window, and which is kept until `term.after`. See `src/store/retention.rs`.

local fixed_window = require("fixed_window")

---@type Step
return function(term, now, cost, force, ends, used)
  local receipt, finish = term.receipt, term.finish
  if receipt > 0 and receipt < finish and cost ~= 0 then
    -- A late cost, on the key of its own window. It tells nothing of the current one.
    return true, term.rate, finish - now, finish, term.after > now and term.after or nil, receipt,
      math.max(math.min(used + cost, 2 ^ 53), 0), 0
  end
  local fits, left, reset, window, whole_at, a, b, c = fixed_window(term, now, cost, force, ends, used)
  return fits, left, reset, window, whole_at and term.after, a, b, c
end

-- Calls leave one by one at a steady rate. This is a token bucket whose missing tokens are the calls in the queue, so
-- the receipt is the call's turn, and the server holds the answer until then.

local token_bucket = require("token_bucket")

---@type Queue
local queue = {
  -- How much longer the queue is than the caller can wait.
  too_early = function(term, backlog)
    return backlog - term.max_wait
  end,
  -- Whether the queue, without this call, ends where its turn began. Any other turn must stay taken, or two calls
  -- would get the same one.
  is_last = function(term, at, backlog)
    return at + backlog <= math.max(term.receipt, at)
  end,
}

---@type Step
return function(term, now, cost, force, at, whole, part)
  return token_bucket(term, now, cost, force, at, whole, part, queue)
end

-- Reads a counter's three numbers as they are, or merges in those of another store so that no count is lowered.
-- `src/store/stored.rs` says which field of the term carries what.

local token_bucket = require("token_bucket")

local max = math.max
local READ, WINDOW, SLIDING, BUCKET = 0, 1, 2, 3

---@param term Term
---@param now number
---@param sliding boolean
---@param ends number
---@param used number
---@param previous number
---@return number ends, number used, number previous
local function merge_windows(term, now, sliding, ends, used, previous)
  local their_ends, their_used, their_previous = term.receipt, term.max_wait, term.start
  -- Days and months differ in length, but not by half.
  local adjacent = sliding and math.abs(their_ends - ends) < 1.5 * term.period
  if term.encoding == 2 or their_ends == ends then
    return term.encoding == 2 and ends or their_ends, max(used, their_used), max(previous, their_previous)
  elseif their_ends < ends then
    return ends, used, adjacent and max(previous, their_used) or previous
  elseif ends > now and used + previous > 0 then
    -- Their clock was ahead, and their window has not begun here.
    return ends, used, previous
  end
  return their_ends, their_used, adjacent and max(their_previous, used) or their_previous
end

---@param term Term
---@param now number
---@param at number
---@param whole number
---@param part number
---@return number at, number whole, number part
local function merge_buckets(term, now, at, whole, part)
  local their_at, their_whole, their_part = term.receipt, term.max_wait, term.start
  if term.rate == 0 then
    -- The rate is not known, and this is at least as empty as both at any rate.
    return max(at, their_at), max(whole, their_whole), max(part, their_part)
  end
  local _, _, _, full_at = token_bucket(term, now, 0, false, at, whole, part)
  local _, _, _, their_full_at = token_bucket(term, now, 0, false, their_at, their_whole, their_part)
  if their_full_at > full_at then
    return their_at, their_whole, their_part
  end
  return at, whole, part
end

---@type Step
return function(term, now, kind, _, a, b, c)
  if kind == READ or term.after <= now then
    return true, b, a, c
  end
  local new_a, new_b, new_c = a, b, c
  local expires = term.after
  if kind == WINDOW or kind == SLIDING then
    new_a, new_b, new_c = merge_windows(term, now, kind == SLIDING, a, b, c)
    expires = new_a > term.receipt and new_a + 2 * term.period or expires
  elseif kind == BUCKET then
    new_a, new_b, new_c = merge_buckets(term, now, a, b, c)
    expires = a > 0 and term.rate == 0 and max(expires, new_a + 2 * term.period) or expires
  elseif term.receipt > a then
    new_a, new_b, new_c = term.receipt, term.max_wait, term.start
  end
  if new_a == a and new_b == b and new_c == c then
    return true, b, a, c
  end
  return true, b, a, c, expires, new_a, new_b, new_c
end

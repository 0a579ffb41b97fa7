-- Exact division of a product that may not fit a double.

--- Multiplies by Dekker's method: the rounded product, and what the rounding lost.
---@param a number
---@param b number
---@return number product, number lost
local function multiply(a, b)
  local split_a, split_b = a * 134217729, b * 134217729
  local high_a, high_b = split_a - (split_a - a), split_b - (split_b - b)
  local low_a, low_b = a - high_a, b - high_b
  local product = a * b
  return product, high_a * high_b - product + high_a * low_b + low_a * high_b + low_a * low_b
end

--- Divides a * b + d by c, all whole numbers up to 2^53. The quotient saturates at 2^53.
---@param a number
---@param b number
---@param d number
---@param c number
---@return number quotient, number remainder
return function(a, b, d, c)
  local total = a * b + d
  if total < 2 ^ 53 then
    local remainder = total % c
    return (total - remainder) / c, remainder
  end
  local product, lost = multiply(a, b)
  local quotient = math.floor(product / c)
  if quotient > 2 ^ 53 then
    return 2 ^ 53, 0
  end
  -- The estimate is off by a few at most, which the exact remainder shows.
  local back, back_lost = multiply(quotient, c)
  local remainder = (product - back) + (lost - back_lost) + d
  local correction = math.floor(remainder / c)
  return quotient + correction, remainder - correction * c
end

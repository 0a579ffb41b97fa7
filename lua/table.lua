-- Reads or replaces one segment of the table that `src/store/redis/table.rs` describes.
--
-- KEYS     the stamps, and the segment
-- ARGV     the size of all stamps, and where this segment's begins. To write: the stamp that it must still have, its
--          new stamp, and its content
-- Returns  A read: the stamp, then the content. A write: the stamp that it now has.

local size, at = tonumber(ARGV[1]) or 0, tonumber(ARGV[2]) or 0
local stamps = redis.call("GET", KEYS[1]) or ""
if #stamps ~= size then
  stamps = ("\0"):rep(size)
end
local stamp = stamps:sub(at + 1, at + 4)

if not ARGV[3] then
  return stamp .. (redis.call("GET", KEYS[2]) or "")
elseif ARGV[3] ~= stamp then
  return stamp
end
redis.call("SET", KEYS[2], ARGV[5])
redis.call("SET", KEYS[1], stamps:sub(1, at) .. ARGV[4] .. stamps:sub(at + 5))
return ARGV[4]

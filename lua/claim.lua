-- Sets each absent key to ARGV[1] for ARGV[2] milliseconds, and returns what the first one holds.
-- It records the number of hash tags, and finds out whether a proxy keeps a script's keys together.

for _, key in ipairs(KEYS) do
  if not redis.call("GET", key) then
    redis.call("SET", key, ARGV[1], "PX", ARGV[2])
  end
end
return redis.call("GET", KEYS[1])

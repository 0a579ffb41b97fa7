-- Reads the counters of a batch that spans several slots of one Cluster node.
--
-- Cluster refuses KEYS of different slots, so these keys come at the end of ARGV, sorted by slot. The very last
-- argument has one byte for their count, and then one for each key's number in the batch, with a 0 after each slot.
--
-- Redis checks each command in a script: it fails if the slot is not this node's, or is moving and lacks one of the
-- keys. Nothing moves while a script runs. So once every read has passed, so will the writes.

---@return string[] keys
---@return any values What MGET would give, or nothing if a read failed.
return function()
  local arguments = ARGV
  local order = { arguments[#arguments]:byte(1, -1) }
  local keys, values = {}, {}
  local from, at = #arguments - order[1], 2
  for i = 2, #order do
    if order[i] == 0 then
      local count = i - at
      local found = redis.pcall("MGET", unpack(arguments, from, from + count - 1))
      if found.err then
        return keys, nil
      end
      for j = 1, count do
        local number = order[at + j - 1]
        keys[number], values[number] = arguments[from + j - 1], found[j]
      end
      from, at = from + count, i + 1
    end
  end
  return keys, values
end

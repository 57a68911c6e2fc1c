-- Records are the counters that are one string each. A call to Redis costs more than all
-- of a decision's arithmetic, so a batch reads them in one call, and writes each once.
local records, record_ends = nil, {}

local function get_record(key)
  if not records then
    records = {}
    for first = 1, #KEYS, 1000 do
      local last = min(first + 999, #KEYS)
      local values = call('MGET', unpack(KEYS, first, last))
      for i = first, last do records[KEYS[i]] = values[i - first + 1] end
    end
  end
  return records[key]
end

-- The record must have been read.
local function set_record(key, value, ends)
  records[key], record_ends[key] = value, ends
end

-- A bucket may be full again within milliseconds. Its key stays a little longer,
-- since deleting it and creating it anew for each request costs more than to overwrite it.
local function write_records()
  local soonest = now + 2000000
  local soonest_expiry = expiry(soonest)
  for key, ends in pairs(record_ends) do
    call('SET', key, records[key], 'PXAT', ends > soonest and expiry(ends) or soonest_expiry)
  end
end

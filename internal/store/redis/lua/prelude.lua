-- Every script begins here. Times are whole microseconds, which Lua's doubles
-- hold exactly. ARGV[1] is empty, or the time of a test's own clock.
local KEYS, ARGV = KEYS, ARGV
local call, pack, unpack_bytes = redis.call, struct.pack, struct.unpack
local floor, ceil, min, max, format = math.floor, math.ceil, math.min, math.max, string.format

local now = tonumber(ARGV[1])
if not now then
  local time = call('TIME')
  now = time[1] * 1000000 + time[2]
end

-- Some versions of Redis would write a large number with an exponent.
local function int(n) return format('%d', n) end

-- A record says itself when it ends. Its expiry, the next whole millisecond, only frees the memory.
local function expiry(time) return format('%d', (time + 999) / 1000) end

-- Lets a sorted set live as long as its highest score, and for `extra` more.
local function expire_with_last(key, extra)
  local last = call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]
  call('PEXPIREAT', key, expiry(last + extra))
end

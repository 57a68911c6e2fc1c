-- A lockout is a record for each client, and an entry in two sorted sets of its limit:
-- one by end, for the count and the sweep, and one by start, for the newest. An entry
-- is the lockout's id, the digest in its record's key and, if it differs, that in its counter's.
local lockout = {}

local RECORD = '<dddI4' -- start, end, end of its strikes, strikes; then id and label

-- Gives the time left of the client's lockout, and notes its strikes.
function lockout.load(c)
  c.strikes = 0
  local record = call('GET', c.lock)
  if not record then return 0 end
  local _, ends, forgotten, strikes = unpack_bytes(RECORD, record)
  if now < forgotten then c.strikes = strikes end
  return max(0, ends - now)
end

function lockout.start(c)
  local duration = min(c.lock_for * 2 ^ min(c.strikes, 64), c.lock_max)
  local ends = now + duration
  local forgotten = ends + c.forget_after
  -- The token is random and stays in the sidecar, so the id tells nothing of the client.
  local id = redis.sha1hex(c.token .. c.lock):sub(1, 16)
  call('SET', c.lock, pack(RECORD, now, ends, forgotten, c.strikes + 1) .. id .. c.label, 'PXAT', expiry(forgotten))

  local subject, client = c.lock:sub(-22), c.key:sub(-22)
  local member = id .. subject .. (client == subject and '' or client)
  call('ZADD', c.by_end, int(ends), member)
  call('ZADD', c.by_start, int(now), member)
  -- Each new entry clears several old ones, so the sets follow the number in force.
  local ended = call('ZRANGE', c.by_end, '-inf', int(now), 'BYSCORE', 'LIMIT', 0, 8)
  if #ended > 0 then
    call('ZREM', c.by_end, unpack(ended))
    call('ZREM', c.by_start, unpack(ended))
  end
  expire_with_last(c.by_end, 0)
  call('PEXPIREAT', c.by_start, int(call('PEXPIRETIME', c.by_end)))
  return duration
end

return lockout

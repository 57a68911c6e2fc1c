-- A list with the time of each unit used, oldest first.
local log, stamp = {}, int(now)

function log.load(c)
  local key, edge = c.key, now - c.window
  local oldest = call('LINDEX', key, '0')
  if not oldest then return end
  local length = call('LLEN', key)
  oldest = tonumber(oldest)
  if oldest <= edge then
    -- Entries before `low` have ended. Under steady traffic few have, so the
    -- search gallops from the front before it halves.
    local low, high = 1, length
    while low < high do
      local probe = min(2 * low - 1, floor((low + high) / 2))
      local time = tonumber(call('LINDEX', key, probe))
      if time <= edge then low = probe + 1 else high, oldest = probe, time end
    end
    call('LTRIM', key, low, -1)
    length = length - low
  end
  c.used, c.since = length, oldest
end

function log.used(c) return c.used end

function log.wait(c, amount)
  local over = c.used + amount - c.capacity
  if over <= 0 then return 0 end
  local time = over == 1 and c.since or call('LINDEX', c.key, over - 1)
  return max(1, time + c.window - now)
end

function log.charge(c, amount)
  if c.used == 0 then c.since = now end
  c.used = c.used + amount
  if amount == 1 then
    call('RPUSH', c.key, stamp)
  else
    local copies = {}
    for i = 1, min(amount, 1000) do copies[i] = stamp end
    for left = amount, 1, -1000 do call('RPUSH', c.key, unpack(copies, 1, min(left, 1000))) end
  end
  call('PEXPIREAT', c.key, expiry(now + c.window))
end

return log

-- TokenBucket, LeakyBucket and GCRA admit the same requests, so they share this.
-- The level is what was used, less what has drained since a time. Keeping both as
-- whole numbers means that no rounding error builds up.
local bucket = {}

local function time_to_drain(c, amount)
  return c.since + min(ceil(amount * c.window / c.requests), FOREVER)
end

local function save(c)
  call('SET', c.key, pack('<ddI4', c.since, c.used, c.requests), 'PXAT', expiry(time_to_drain(c, c.used)))
end

function bucket.load(c)
  c.since = now
  local record = call('GET', c.key)
  if not record then return end
  local since, used, rate = unpack_bytes('<ddI4', record)
  local elapsed = max(0, now - since)
  local drained = floor(elapsed * rate / c.window)
  if drained >= used then return end
  if rate == c.requests then
    local windows = floor(elapsed / c.window)
    c.since, c.used = since + windows * c.window, used - windows * rate
    return
  end
  -- The rate was edited. The new one holds from now, even if this request is
  -- refused, or the wait that it is told would not be true.
  local fraction = max(0, elapsed * rate - drained * c.window)
  c.since, c.used = now - floor(fraction / c.requests), used - drained
  save(c)
end

function bucket.used(c)
  return c.used - floor(max(0, now - c.since) * c.requests / c.window)
end

function bucket.wait(c, amount)
  local over = c.used + amount - c.capacity
  return over <= 0 and 0 or max(0, time_to_drain(c, over) - now)
end

function bucket.charge(c, amount)
  c.used = c.used + amount
  save(c)
end

return bucket

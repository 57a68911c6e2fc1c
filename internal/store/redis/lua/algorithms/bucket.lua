-- TokenBucket, LeakyBucket and GCRA admit the same requests, so they share this.
-- The level is what was used, less what has drained since a time. Keeping both as
-- whole numbers means that no rounding error builds up.
--
-- x - x % 1 is floor(x), and x + -x % 1 is ceil(x), without the cost of a call.
local bucket = {}

local function time_to_drain(c, amount)
  local time = amount * c.window / c.requests
  return c.since + (time < FOREVER and time + -time % 1 or FOREVER)
end

function bucket.charge(c, amount)
  local used = c.used + amount
  c.used = used
  set_record(c.key, pack('<ddI4', c.since, used, c.requests), time_to_drain(c, used))
end

function bucket.load(c)
  c.since = now
  local record = get_record(c.key)
  if not record then return end
  local since, used, rate = unpack_bytes('<ddI4', record)
  local elapsed, window = now > since and now - since or 0, c.window
  local drained = elapsed * rate / window
  if drained >= used then return end
  if rate == c.requests then
    local windows = elapsed / window
    windows = windows - windows % 1
    c.since, c.used = since + windows * window, used - windows * rate
    return
  end
  -- The rate was edited. The new one holds from now, even if this request is
  -- refused, or the wait that it is told would not be true.
  drained = floor(drained)
  c.since, c.used = now - floor(max(0, elapsed * rate - drained * window) / c.requests), used - drained
  bucket.charge(c, 0)
end

function bucket.used(c)
  local drained = (now - c.since) * c.requests / c.window
  return drained > 0 and c.used - (drained - drained % 1) or c.used
end

function bucket.wait(c, amount)
  local over = c.used + amount - c.capacity
  if over <= 0 then return 0 end
  local wait = time_to_drain(c, over) - now
  return wait > 0 and wait or 0
end

-- A shortcut for the most common request, which has one check without flags and is admitted
-- with room to spare. It saves Redis a quarter of its work. For any other it changes nothing, and gives nothing.
function bucket.admit(key, window, requests, capacity, cost)
  local since, used, drained = now, cost, 0
  local record = get_record(key)
  if record then
    local began, before, rate = unpack_bytes('<ddI4', record)
    if rate ~= requests or began > now then return end
    if (now - began) * rate / window < before then
      local windows = (now - began) / window
      windows = windows - windows % 1
      since, used = began + windows * window, before - windows * rate + cost
      drained = (now - since) * rate / window
      drained = drained - drained % 1
    end
  end
  local empty, grows = used * window / requests, (drained + 1) * window / requests
  if used - drained >= capacity or empty >= FOREVER then return end
  set_record(key, pack('<ddI4', since, used, requests), since + empty + -empty % 1)
  return pack('<Bdddd', ALLOWED, capacity - used + drained, since + grows + -grows % 1 - now, 0, 0)
end

return bucket

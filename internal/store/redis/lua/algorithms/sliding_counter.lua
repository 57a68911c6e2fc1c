-- The counts of this window and the one before, which weighs less as this one goes
-- on. Windows follow each other from the client's first request.
local counter = {}

function counter.load(c)
  c.since, c.before = now, 0
  local record = get_record(c.key)
  if not record then return end
  local since, used, before = unpack_bytes('<ddd', record)
  if now < since + c.window then
    c.since, c.used, c.before = since, used, before
  elseif now < since + 2 * c.window then
    c.since, c.before = since + c.window, used
  end
end

function counter.used(c)
  return c.used + ceil(c.before * min(c.window, c.since + c.window - now) / c.window)
end

function counter.wait(c, amount)
  local room, fading, ends = c.capacity - amount - c.used, c.before, c.since + c.window
  if room < 0 then
    room, fading, ends = c.capacity - amount, c.used, ends + c.window
  elseif fading <= room then
    return 0
  end
  return max(0, ends - floor(room * c.window / fading) - now)
end

function counter.charge(c, amount)
  c.used = c.used + amount
  set_record(c.key, pack('<ddd', c.since, c.used, c.before), c.since + 2 * c.window)
end

return counter

-- A count, and the end of its window.
local fixed = {}

local DAY = 86400000000

-- Days are counted from 1 March 1600 here: with the leap day last, each cycle of
-- 400, 100, 4 and 1 years is regular up to its end.
local function end_of_month()
  local today = floor(now / DAY)
  local day = (today + 135080) % 146097
  local centuries = min(3, floor(day / 36524))
  day = day - centuries * 36524
  local leap = floor(day / 1461) < 24 or centuries == 3
  day = day % 1461
  local years = min(3, floor(day / 365))
  day = day - years * 365
  for _, length in ipairs({31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31, (leap and years == 3) and 29 or 28}) do
    if day < length then return (today + length - day) * DAY end
    day = day - length
  end
end

function fixed.load(c)
  local record = get_record(c.key)
  if record then
    local ends, used = unpack_bytes('<dd', record)
    if now < ends then
      c.ends, c.used = ends, used
      return
    end
  end
  if c.calendar == 0 then
    c.ends = now + c.window
  elseif c.calendar == 1 then
    c.ends = (floor(now / DAY) + 1) * DAY
  else
    c.ends = end_of_month()
  end
end

function fixed.used(c) return c.used end

function fixed.wait(c, amount)
  return c.used + amount <= c.capacity and 0 or c.ends - now
end

function fixed.charge(c, amount)
  c.used = c.used + amount
  set_record(c.key, pack('<dd', c.ends, c.used), c.ends)
end

return fixed

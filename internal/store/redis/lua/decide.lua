-- Runs a batch of operations, one in each further ARGV, and gives one string for each.
-- encode.go writes the operations and reads the replies. An error's begins with a minus sign.
local CONFIRM, RENEW = 1, 2

local band = bit.band
local SHADOW, HOLDS, RESERVES, PACES, CANNOT_WAIT, LOCKS_OUT = 1, 2, 4, 8, 16, 32

-- A script is run from its first line each time, so each part is set up only when a check needs it.
local algorithms, ledger, lockout = {}, nil, nil

-- Checks without flags use these tables again and again.
local plain = {}

-- Reads an operation's n-th check, at byte `at`, whose keys start at KEYS[k].
local function read_check(op, n, at, k)
  local number, calendar, flags, window, requests, capacity, cost, at = unpack_bytes('<BBBdddd', op, at)
  local algorithm, c = algorithms[number], flags == 0 and plain[n]
  if not algorithm then
    algorithm = module_algorithm(number)
    algorithms[number] = algorithm
  end
  if not c then
    c = {
      algorithm = 0, key = 0, calendar = 0, window = 0, requests = 0, capacity = 0, cost = 0,
      used = 0, since = 0, held = 0, verdict = 0, wait = 0, locked = 0,
    }
    if flags == 0 then plain[n] = c end
  end
  c.algorithm, c.key, c.calendar, c.window, c.requests, c.capacity, c.cost = algorithm, KEYS[k], calendar, window, requests, capacity, cost
  c.used, c.verdict, c.wait, k = 0, ALLOWED, 0, k + 1
  if flags == 0 then return c, at, k end

  c.shadow, c.reserves, c.cannot_wait = band(flags, SHADOW) > 0, band(flags, RESERVES) > 0, band(flags, CANNOT_WAIT) > 0
  if band(flags, HOLDS + LOCKS_OUT) > 0 then c.token, at = unpack_bytes('c12', op, at) end
  if band(flags, HOLDS) > 0 then c.holds, k, ledger = KEYS[k], k + 1, ledger or module_ledger() end
  if band(flags, PACES) > 0 then c.max_delay, at = unpack_bytes('<d', op, at) end
  if band(flags, LOCKS_OUT) > 0 then
    lockout = lockout or module_lockout()
    c.lock_for, c.lock_max, c.forget_after, c.label, at = unpack_bytes('<dddHc0', op, at)
    c.lock, c.by_end, c.by_start, k = KEYS[k], KEYS[k + 1], KEYS[k + 2], k + 3
  end
  return c, at, k
end

-- Reads the counter and the holds. A reservation whose lease ran out within the
-- last window is confirmed.
local function load(c)
  c.algorithm.load(c)
  if not c.holds then return end
  local lapsed
  c.held, lapsed = ledger.sweep(c.holds, -1, now - c.window)
  if lapsed > 0 then c.algorithm.charge(c, lapsed) end
end

local function hold(c)
  ledger.add(c.holds, c.token, c.cost, now + LEASE, c.window)
end

local function judge(c)
  local algorithm, cost = c.algorithm, c.cost
  if c.lock then c.locked = lockout.load(c) end
  if cost > c.capacity then
    c.verdict, c.wait = EXCEEDED, FOREVER
  elseif cost > 0 then
    load(c)
    local wait, delay = algorithm.wait(c, cost), 0
    if c.max_delay then
      delay = algorithm.wait(c, c.capacity)
      wait = max(wait, delay - c.max_delay)
    end
    if wait > 0 then
      c.verdict, c.wait = EXCEEDED, wait
    elseif c.held > 0 and (cost + c.held > c.capacity or algorithm.wait(c, cost + c.held) > 0) then
      c.verdict = BUSY
    elseif delay > 0 then
      if c.cannot_wait then c.verdict = BUSY else c.wait = delay end
    end
  end
  if not c.lock then return end
  if c.locked > 0 then
    c.wait = max(c.verdict == EXCEEDED and c.wait or 0, c.locked)
    c.verdict = LOCKED_OUT
  elseif cost > c.capacity and c.capacity > 0 then
    return -- too costly: no sign of a client that comes too often
  elseif c.verdict == EXCEEDED or c.verdict == BUSY and c.holds and not c.reserves then
    c.verdict, c.locked = LOCKOUT_STARTED, lockout.start(c)
    c.wait = max(c.wait, c.locked)
  end
end

-- Charges the check if the request was admitted, and gives its result.
local function conclude(c, admitted)
  local algorithm, remaining, reset = c.algorithm, 0, 0
  if c.cost > 0 and c.cost <= c.capacity then
    if admitted and c.holds then
      hold(c)
      c.held = c.held + c.cost
    elseif admitted then
      algorithm.charge(c, c.cost)
    end
    local held, capacity = c.held, c.capacity
    remaining = capacity - held - algorithm.used(c)
    if remaining < 0 then remaining = 0 end
    if remaining + held < capacity then reset = algorithm.wait(c, remaining + held + 1) end
  end
  return pack('<Bdddd', c.verdict, remaining, reset, c.wait, c.locked)
end

local checks = {}

local function decide(op, at, k)
  local n, enforced, shadow = 0, true, true
  while at <= #op do
    local c
    n = n + 1
    c, at, k = read_check(op, n, at, k)
    judge(c)
    if c.verdict ~= ALLOWED then
      shadow = false
      if not c.shadow then enforced = false end
    end
    checks[n] = c
  end
  if n == 1 then return conclude(checks[1], shadow) end
  local reply = ''
  for i = 1, n do
    local c = checks[i]
    reply = reply .. conclude(c, shadow or enforced and not c.shadow)
  end
  return reply
end

local function settle(op, at, k)
  while at <= #op do
    local action, c = op:byte(at), nil
    c, at, k = read_check(op, 1, at + 1, k)
    load(c)
    if action == RENEW then
      if ledger.has(c.holds, c.token, c.cost) then hold(c) end
    elseif ledger.remove(c.holds, c.token, c.cost) and action == CONFIRM then
      c.algorithm.charge(c, c.cost)
    end
  end
  return ''
end

local operations, replies, k = {decide, settle}, {}, 1
-- Requests under one limit mostly differ in their keys alone, so an operation is read once for a run of them.
local last, kind, keys, at, admit, window, requests, capacity, cost
for i = 2, #ARGV do
  local op = ARGV[i]
  if op ~= last then
    last, admit, kind, keys, at = op, nil, unpack_bytes('<BI4', op)
    local c = operations[kind] == decide and keys == 1 and read_check(op, 1, at, k)
    if c and c == plain[1] and c.cost > 0 then
      admit, window, requests, capacity, cost = c.algorithm.admit, c.window, c.requests, c.capacity, c.cost
    end
  end
  -- A script does not roll back, so one operation's error must not end the batch.
  local ok, reply
  if admit then ok, reply = pcall(admit, KEYS[k], window, requests, capacity, cost) end
  if not reply then ok, reply = pcall(operations[kind], op, at, k) end
  if not ok then reply = '-' .. (type(reply) == 'table' and reply.err or reply) end
  replies[i - 1], k = reply, k + keys
end
write_records()
return replies

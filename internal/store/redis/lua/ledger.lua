-- A ledger is a sorted set of amounts that each end at some time. A member is an
-- owner followed by its amount, and its score is its end. The member "total" has
-- the negated sum as its score, so that nothing has to add them up.
local ledger = {}

local function entry(owner, amount) return owner .. pack('<I4', amount) end

function ledger.add(key, owner, amount, ends, linger)
  if call('ZADD', key, int(ends), entry(owner, amount)) == 1 then
    call('ZINCRBY', key, int(-amount), 'total')
  end
  expire_with_last(key, linger)
end

function ledger.has(key, owner, amount)
  return call('ZSCORE', key, entry(owner, amount))
end

local function remove(key, member, amount)
  if call('ZREM', key, member) == 0 then return false end
  if tonumber(call('ZINCRBY', key, int(amount), 'total')) == 0 then call('DEL', key) end
  return true
end

function ledger.remove(key, owner, amount)
  return remove(key, entry(owner, amount), amount)
end

-- Removes up to `most` entries that have ended (-1 for all). Gives the sum of the
-- others, and the sum of the removed ones that ended after `since`.
function ledger.sweep(key, most, since)
  local total = call('ZSCORE', key, 'total')
  if not total then return 0, 0 end
  local left, recent = -total, 0
  local ended = call('ZRANGE', key, '(0', int(now), 'BYSCORE', 'LIMIT', 0, most, 'WITHSCORES')
  for i = 1, #ended, 2 do
    local amount = unpack_bytes('<I4', ended[i], #ended[i] - 3)
    remove(key, ended[i], amount)
    left = left - amount
    if tonumber(ended[i + 1]) > since then recent = recent + amount end
  end
  return left, recent
end

return ledger

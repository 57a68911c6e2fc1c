-- Takes all of a request's idempotency claims, or none. ARGV[2] is its token, and each
-- further ARGV the ttl and fingerprint for one of KEYS. Gives a state, the index of the
-- claim that met a record, and that record's answer.
--
-- A record is its end, its state, its fingerprint, its owner's token and the kept answer.
local CLAIMED, RUNNING, MISMATCH = 0, 1, 3

for i, key in ipairs(KEYS) do
  local record = call('GET', key)
  if record then
    local ends, state, fingerprint, _, at = unpack_bytes('<dBc16c12', record)
    if now < ends then
      if fingerprint ~= ARGV[i + 2]:sub(9) then return {pack('<BH', MISMATCH, i - 1), ''} end
      return {pack('<BH', state, i - 1), record:sub(at)}
    end
  end
end
for i, key in ipairs(KEYS) do
  local ttl, fingerprint = unpack_bytes('<dc16', ARGV[i + 2])
  call('SET', key, pack('<dBc16c12', now + ttl, RUNNING, fingerprint, ARGV[2]), 'PXAT', expiry(now + ttl))
end
return {pack('<BH', CLAIMED, 0), ''}

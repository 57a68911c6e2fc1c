-- Ends the claim KEYS[1], if it is running and the token in ARGV[2] owns it. KEYS[2] is the
-- ledger of its policy's kept answers, and ARGV[3] the answer to keep.
local RUNNING, FINISHED = 1, 2

local ledger = module_ledger()
local key, kept, answer = KEYS[1], KEYS[2], ARGV[3]
local token, release, ttl, budget = unpack_bytes('<c12Bdd', ARGV[2])
local record = call('GET', key)
if not record then return {} end
local ends, state, fingerprint, owner = unpack_bytes('<dBc16c12', record)
if ends <= now or state ~= RUNNING or owner ~= token then return {} end

if release == 1 then
  call('DEL', key)
  return {}
end
if #answer > 0 then
  if ledger.sweep(kept, 1000, now) + #answer <= budget then
    ledger.add(kept, token .. key:sub(-22), #answer, now + ttl, 0)
  else
    answer = ''
  end
end
call('SET', key, pack('<dBc16c12', now + ttl, FINISHED, fingerprint, token) .. answer, 'PXAT', expiry(now + ttl))
return {}

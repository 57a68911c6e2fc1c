-- Lifts lockouts of one limit. KEYS are its sets, by end and by start, and then the
-- record and the counter of each entry in ARGV. Gives the records of those it lifted.
local lifted = {}
for i = 2, #ARGV do
  local member, lock, counter = ARGV[i], KEYS[2 * i - 1], KEYS[2 * i]
  local ends = call('ZSCORE', KEYS[1], member)
  -- An entry that has ended must not lift a later lockout of its client.
  if ends and tonumber(ends) > now then
    lifted[#lifted + 1] = call('GET', lock) or nil
    call('DEL', lock, counter)
  end
  call('ZREM', KEYS[1], member)
  call('ZREM', KEYS[2], member)
end
return lifted

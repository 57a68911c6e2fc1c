-- Lists the lockouts in force. KEYS are pairs of a limit's sets, by end and by start, and
-- ARGV[2] is how many of the newest to give. Each limit gives its count, the time until
-- the first ends, and its newest entries with their starts.
--
-- Entries that have ended are cleared first. If there are too many for one short run,
-- the reply is empty and the caller runs the script again.
local reply, budget = {}, 2000
for k = 1, #KEYS, 2 do
  local by_end, by_start = KEYS[k], KEYS[k + 1]
  local ended = call('ZRANGE', by_end, '-inf', int(now), 'BYSCORE', 'LIMIT', 0, budget)
  if #ended > 0 then
    call('ZREM', by_end, unpack(ended))
    call('ZREM', by_start, unpack(ended))
    budget = budget - #ended
    if budget == 0 then return {} end
  end
  local first = call('ZRANGE', by_end, 0, 0, 'WITHSCORES')[2]
  local newest = call('ZRANGE', by_start, 0, ARGV[2] - 1, 'REV', 'WITHSCORES')
  reply[#reply + 1] = pack('<ddd', call('ZCARD', by_end), first and first - now or 0, #newest / 2)
  for i = 1, #newest, 2 do reply[#reply + 1] = pack('<d', newest[i + 1]) .. newest[i] end
end
return reply

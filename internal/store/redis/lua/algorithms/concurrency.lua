-- Slots are holds, so there is no counter: it is always empty.
local function zero() return 0 end

return {load = zero, used = zero, wait = zero, charge = zero}

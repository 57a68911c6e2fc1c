local requests, turn = {}, 0

function init()
  for i = 1, {{ .Clients }} do
    requests[i] = wrk.format("GET", "/api/items/1", {["X-Client"] = tostring(i){{ if .Reconnect }}, Connection = "close"{{ end }}})
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary, latency)
  local e = summary.errors
  print("RESULT", summary.requests, e.status, e.connect + e.read + e.write + e.timeout, summary.duration / 1e6, latency:percentile(50), latency:percentile(99))
end

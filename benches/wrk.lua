-- Reports wrk's totals as JSON. With arguments (METHOD PATH BODY-FILE), each thread is one client that writes:
-- in the path, and in the body of a POST, <client> is its number and <n> counts its accepted requests from 1.
-- With the arguments GET and a file of paths, each request reads a random one of them.

local threads = {}

function setup(thread)
  thread:set("client", #threads)
  table.insert(threads, thread)
end

function init(args)
  accepted = 0
  if not args[1] or args[1] == "GET" then
    local requests = { wrk.format("GET") }
    if args[2] then
      requests = {}
      for line in io.lines(args[2]) do table.insert(requests, wrk.format("GET", line)) end
    end
    request = function() return requests[math.random(#requests)] end
    -- wrk copies no answer into Lua unless there is a `response`.
    response = nil
    return
  end
  local file = assert(io.open(args[3], "rb"))
  method, path, body = args[1], args[2], file:read("*a")
  file:close()
end

local function fill(template)
  return (template:gsub("<client>", client):gsub("<n>", accepted + 1))
end

function request()
  return wrk.format(method, fill(path), nil, method == "POST" and fill(body) or body)
end

function response(status)
  if status == 200 then accepted = accepted + 1 end
end

function done(summary, latency)
  local errors, counts = summary.errors, {}
  for _, thread in ipairs(threads) do table.insert(counts, thread:get("accepted")) end
  print(string.format(
    '{"answers": %d, "seconds": %f, "bytes": %.0f, "refused": %d, "broken": %d, "median": %f, "p99": %f, "accepted": [%s]}',
    summary.requests, summary.duration / 1e6, summary.bytes, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, table.concat(counts, ", ")))
end

-- The command `tidebook`, by which Tidebook gives a worker its routes and takes its report.
--
--     tidebook version                       the digest of this configuration
--     tidebook begin|more TEXT               a part of a message, which may be longer than a command can be
--     tidebook apply SESSION                 puts the message in force as a whole, and answers with a report
--     tidebook report SESSION                only the report
--
-- A message is records between `|`, each of fields between `,`. It is data, and is never run. A worker that is still
-- finishing its requests may meet a later Tidebook, so a release may add to the records and the report, but not change
-- them.

local hosts = require("hosts")
local queues = require("queues")
local requests = require("requests")

local PEER = "@peer"
local session, parts = nil, {}
local records = {}

local function remove(route)
    route.removed, route.has_ready, route.last_chosen = true, false, 0
    queues.set_pods(route, {})
end

-- Everything follows. What was added up for an earlier Tidebook is no load of the present.
function records.reset(fields)
    hosts.owners, hosts.callers, hosts.peers = {}, {}, {}
    for _, route in pairs(queues.routes) do
        remove(route)
        if session and session ~= fields[2] then
            queues.clear_sums(route)
        end
    end
    session, requests.has_routes = fields[2], true
    hosts.completes = fields[3] == "1"
    requests.reports_at = fields[4] .. " " .. fields[5]
end

function records.route(fields)
    local name, digest, protocol, depth, queue_s, silence_ms, stream_silence_ms, whole_s, closes, callers, has_ready =
        table.unpack(fields, 2, 12)
    local route = queues.route(name)
    route.digest, queues.by_digest[digest] = digest, route
    route.removed, route.has_ready = nil, has_ready == "1"
    route.queue_depth, route.queue_timeout_s, route.whole_s = tonumber(depth), tonumber(queue_s), tonumber(whole_s)
    route.silence_s = tonumber(silence_ms) / 1000
    route.callers = callers ~= "" and callers or nil
    local pods = {}
    for at = 13, #fields, 4 do
        local pod_name, ip, port, slots = table.unpack(fields, at, at + 3)
        local pod = { name = pod_name, ip = ip, port = tonumber(port), slots = tonumber(slots), is_peer = pod_name == PEER }
        local kind = pod.is_peer and "peer_" or pod.slots and protocol == "http" and "limited_" or "pod_"
        local where = table.concat({ kind .. protocol, ip, port, silence_ms, stream_silence_ms }, " ")
        pod.turn, pod.closing_turn = where .. " keep " .. name, where .. " close " .. name
        pods[#pods + 1] = pod
    end
    route.protocol = protocol
    -- What haproxy.cfg does once an answer has begun.
    route.on_answer = (closes == "1" and 1 or 0) + (route.whole_s > 0 and 2 or 0)
    queues.set_pods(route, pods)
end

function records.remove(fields)
    if queues.routes[fields[2]] then
        remove(queues.routes[fields[2]])
    end
end

function records.host(fields)
    hosts.owners[fields[2]] = fields[3]
end

function records.suffix(fields)
    hosts.set_suffix(fields[2], fields[3])
end

function records.peers(fields)
    hosts.peers = {}
    for at = 2, #fields do
        hosts.peers[fields[at]] = true
    end
end

function records.callers(fields)
    hosts.callers[fields[2]] = { bounds = table.move(fields, 3, #fields, 1, {}), addresses = {} }
end

function records.admitted(fields)
    local addresses = hosts.callers[fields[2]].addresses
    for at = 3, #fields do
        addresses[fields[at]] = true
    end
end

function records.forget_callers(fields)
    hosts.callers[fields[2]] = nil
end

function records.caller(fields)
    if hosts.callers[fields[2]] then
        hosts.callers[fields[2]].addresses[fields[3]] = fields[4] == "1" or nil
    end
end

function records.retire()
    queues.retired = true
    for _, ticket in pairs(requests.tickets) do
        -- It was on its way to `again`, which is the new worker's by now.
        if ticket.moves then
            queues.leave(ticket)
        end
    end
    for route in pairs(queues.active) do
        queues.serve_waiting(route)
    end
end

function records.release(fields)
    if requests.tickets[fields[2]] then
        queues.leave(requests.tickets[fields[2]])
    end
end

local function apply(message)
    for record in message:gmatch("[^|]+") do
        local fields = {}
        for field in (record .. ","):gmatch("([^,]*),") do
            fields[#fields + 1] = field
        end
        if records[fields[1]] then
            records[fields[1]](fields)
        end
    end
end

local function report_pods(route)
    local rows = {}
    for name, pod in pairs(route.known) do
        if (pod.busy > 0 or pod.changed) and not pod.is_peer then
            rows[#rows + 1] = ('["%s",%d,%d,%d,%d]'):format(name, pod.busy, pod.unanswered, pod.answers, pod.given_up)
            pod.answers, pod.changed = 0, nil
        end
        if pod.busy == 0 and not pod.listed then
            route.known[name] = nil
        end
    end
    return table.concat(rows, ",")
end

local function report_routes()
    local rows = {}
    for route in pairs(queues.active) do
        queues.count(route)
        local pods = report_pods(route)
        local has_requests = route.waiting + route.in_pods + route.passed > 0
        local seconds = route.waiting_s + route.in_pods_s + route.passed_s
        if has_requests or pods ~= "" or seconds + route.arrived + route.timed_out > 0 then
            rows[#rows + 1] = ('["%s",%d,%d,%d,%d,%d,%d,[%.6f,%.6f,%.6f],[%s]]'):format(
                route.name,
                route.waiting,
                route.passed,
                route.arrived,
                route.sent,
                route.timed_out,
                route.overflowed,
                route.waiting_s,
                route.in_pods_s,
                route.passed_s,
                pods
            )
        end
        queues.clear_sums(route)
        if not has_requests then
            queues.active[route] = nil
            if route.removed then
                queues.routes[route.name], queues.by_digest[route.digest] = nil, nil
            end
        end
    end
    return rows
end

local function report()
    local routes, errors, asked, overdue, open = report_routes(), {}, {}, {}, 0
    for cause, number in pairs(requests.errors) do
        errors[#errors + 1] = ('"%s":%d'):format(cause, number)
    end
    for caller in pairs(hosts.asked) do
        asked[#asked + 1] = '"' .. caller .. '"'
    end
    local time = queues.now()
    for _, ticket in pairs(requests.tickets) do
        open = open + (ticket.inner and 0 or 1)
        if ticket.ends_at and time >= ticket.ends_at then
            ticket.ends_at = time + 1
            overdue[#overdue + 1] = ticket.stream
        end
    end
    local uploads = core.backends.streams.stktable:lookup("uploads")
    open = math.max(open, uploads and uploads.conn_cur or 0)
    local retried = table.concat(requests.retried, ",")
    local period_s = hosts.heard_at > 0 and time - hosts.heard_at or 0
    requests.errors, requests.retried, hosts.asked, hosts.heard_at = {}, {}, {}, time
    requests.called, requests.resting = false, #routes == 0
    return ('{"period_s":%.6f,"open":%d,"routes":[%s],"errors":{%s},"asked":[%s],"overdue":[%s],"retried":[%s]}'):format(
        period_s,
        open,
        table.concat(routes, ","),
        table.concat(errors, ","),
        table.concat(asked, ","),
        table.concat(overdue, ","),
        retried
    )
end

local function command(verb, text)
    if verb == "version" then
        return os.getenv("TIDEBOOK_VERSION")
    elseif verb == "begin" then
        parts = { text }
        return "ok"
    elseif verb == "more" then
        parts[#parts + 1] = text
        return "ok"
    end
    local message = verb == "apply" and table.concat(parts) or ""
    parts = {}
    if text ~= session and not message:find("^reset,") then
        return "unknown"
    end
    if message ~= "" then
        hosts.forget()
        apply(message)
    end
    return report()
end

core.register_cli({ "tidebook" }, "tidebook VERB [TEXT] : for Tidebook's own use", function(applet, _, verb, text)
    applet:send(command(verb, text) .. "\n")
end)

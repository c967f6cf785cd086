-- The steps of a request, which haproxy.cfg calls.
--
-- Each request has a ticket. The configuration keeps the ticket's number and its *turn*, which says what to do:
--
--     NUMBER +wait
--     NUMBER refuse STATUS
--     NUMBER BACKEND IP PORT SILENCE_MS STREAM_SILENCE_MS keep|close ROUTE

local hosts = require("hosts")
local queues = require("queues")

local requests = {
    tickets = {},
    -- How many errors of each cause there have been since the last report.
    errors = {},
    -- The numbers of an old worker's tickets whose requests have come here to be sent again, since then too.
    retried = {},
    -- Whether Tidebook has given this worker its routes.
    has_routes = false,
    -- Whether the next report is more than a moment away.
    resting = true,
    -- IP and port at which Tidebook answers the other gateways.
    reports_at = nil,
}

local BELL = "unix@" .. os.getenv("TIDEBOOK_FOLDER") .. "/bell.sock"
-- A new pod can call, and another gateway can pass a request on, before the news of it or of its workload is here.
local WATCH_LAG_S = tonumber(os.getenv("TIDEBOOK_WATCH_LAG_S"))
-- Of a buffer's 16 KiB, HAProxy reserves one, and takes 8 bytes for each of up to 1,000 headers.
local MAY_FILL_BUFFER = 7000
local TIDEBOOK_S = 30
local LOOK_MS, SWEEP_MS = 5, 100
local UNWATCHED_S = 0.1
-- The turn of a request whose caller has hung up. Nobody reads the answer.
local GONE = "refuse 400"
local MAX_SPARE_TICKETS = 1000
local COLON = (":"):byte()

-- HAProxy counts a script's steps in order to interrupt it, which costs as much as the steps do. It begins again at
-- each call.
local stop_counting_steps = debug.sethook
local tickets = requests.tickets
-- A retry can cross from one worker to the next, so their numbers must differ. Each begins at its time of birth.
local first_number, last_number = nil, nil
-- Making a ticket costs more than all else that is done for a request, so tickets are used again.
local spare_tickets = {}

core.register_init(function()
    first_number = core.now().sec * 1000000 + core.now().usec
    last_number = first_number
end)

local function ring()
    local socket = core.tcp()
    socket:connect(BELL)
    socket:close()
end

-- Asks Tidebook to take a report now.
local function call_tidebook()
    if not requests.called then
        requests.called = true
        core.register_task(ring)
    end
end

local function note_error(cause)
    requests.errors[cause] = (requests.errors[cause] or 0) + 1
end

local function refuse(ticket, status, cause, text)
    note_error(cause)
    ticket.turn, ticket.text = "refuse " .. status, text
end

local function enter(route, ticket, is_retry)
    if not queues.enter(route, ticket, is_retry) then
        refuse(ticket, 503, "queue_full", ("%d requests are already waiting for %s."):format(route.queue_depth, route.name))
    elseif requests.resting or (ticket.waits and route.waiting == 1 and not route.has_ready) then
        call_tidebook()
    end
end

local function has_waited(ticket, seconds)
    local time = queues.now()
    ticket.since = ticket.since or time
    return time - ticket.since >= seconds
end

local function await_tidebook(ticket)
    call_tidebook()
    if has_waited(ticket, TIDEBOOK_S) then
        refuse(ticket, 503, "no_routes", "Tidebook is not running, and HAProxy cannot route this request without it.")
    end
end

-- Each of the three ways in has a function that finds the route, and that is called again while it cannot tell.

local function from_caller(ticket)
    local host = hosts.complete(ticket.host, ticket.caller)
    if not host then
        return await_tidebook(ticket)
    end
    local route = hosts.find(host)
    if not route and hosts.is_short(host) and not has_waited(ticket, WATCH_LAG_S) then
        -- The caller may be a new pod, whose namespace is not known yet.
        return
    elseif not route then
        local hint = "Unless `hosts` says otherwise, each has NAME.NAMESPACE."
        refuse(ticket, 404, "unknown_host", ("No workload has the host %s. %s"):format(hosts.shown(ticket.host), hint))
    elseif hosts.admits(route, ticket.caller) then
        enter(route, ticket)
    elseif has_waited(ticket, WATCH_LAG_S) then
        local text = ("The NetworkPolicies of %s do not admit the caller %s."):format(route.name, ticket.caller)
        refuse(ticket, 403, "forbidden", text)
    end
end

local function from_worker(ticket)
    local route = queues.routes[ticket.name] or queues.by_digest[ticket.name]
    if route and not route.removed then
        enter(route, ticket)
    elseif has_waited(ticket, WATCH_LAG_S) then
        refuse(ticket, 404, "unknown_host", ("There is no workload %s."):format(hosts.shown(ticket.name)))
    end
end

local function from_peer(ticket)
    if not hosts.peers[ticket.caller] then
        ticket.turn = "refuse 403"
        ticket.text = ("This port is for other gateways, and %s is not known as one."):format(ticket.caller)
    elseif ticket.wants_report then
        ticket.turn = "reports " .. requests.reports_at
    else
        from_worker(ticket)
    end
end

local function time_out(ticket)
    local route = ticket.route
    queues.leave(ticket)
    route.timed_out = route.timed_out + 1
    local awaited = route.has_ready and "had room" or "became ready"
    for _, pod in ipairs(route.pods) do
        if pod.avoided then
            awaited = "had room and took the connection"
        end
    end
    refuse(ticket, 504, "queue_timeout", ("No pod of %s %s within %g s."):format(route.name, awaited, route.queue_timeout_s))
end

local function advance(ticket)
    if ticket.waits then
        if queues.now() >= ticket.deadline then
            time_out(ticket)
        end
    elseif not ticket.turn then
        if requests.has_routes then
            ticket.find(ticket)
        else
            await_tidebook(ticket)
        end
    end
end

local function new_ticket()
    local ticket = spare_tickets[#spare_tickets]
    if ticket then
        spare_tickets[#spare_tickets] = nil
    else
        last_number = last_number + 1
        ticket = { number = tostring(last_number) }
    end
    tickets[ticket.number] = ticket
    return ticket
end

local function keep_as_spare(ticket)
    if #spare_tickets < MAX_SPARE_TICKETS then
        ticket.turn, ticket.route, ticket.deadline, ticket.answered = nil, nil, nil, nil
        ticket.since, ticket.waits_since, ticket.ends_at = nil, nil, nil
        spare_tickets[#spare_tickets + 1] = ticket
    end
end

local function turn_of(ticket)
    advance(ticket)
    return ticket.number .. " " .. (ticket.turn or "+wait")
end

local function split(text)
    local space = text:find(" ", 1, true)
    local caller = text:sub(1, space - 1)
    -- That is how a socket of both families shows a caller that uses IPv4.
    if text:byte() == COLON then
        caller = caller:match("^::ffff:(.*%..*)") or caller
    end
    return caller, text:sub(space + 1)
end

core.register_converters("admit", function(caller_and_host)
    stop_counting_steps()
    local ticket = new_ticket()
    local route = hosts.found[caller_and_host]
    if route then
        enter(route, ticket)
        return ticket.number .. " " .. (ticket.turn or "+wait")
    end
    local caller, host = split(caller_and_host)
    ticket.find, ticket.caller, ticket.host = from_caller, caller, hosts.owners[host] and host or hosts.without_port(host)
    local turn = turn_of(ticket)
    if ticket.route then
        hosts.remember(caller_and_host, ticket.host, ticket.route)
    end
    return turn
end)

core.register_converters("admit_peer", function(caller_and_name, wants_report)
    local ticket = new_ticket()
    ticket.find, ticket.wants_report = from_peer, wants_report == "report"
    ticket.caller, ticket.name = split(caller_and_name)
    return turn_of(ticket)
end)

-- A request comes to the frontend `again` in three cases, with its number and its route's digest:
--   - its pod has failed it;
--   - it has moved inside (see `wait` and `move_inside`);
--   - an old worker has passed it on.
-- In the first two, the stream that it leaves behind still watches the caller, and its ticket notes the inner one.
core.register_converters("admit_again", function(turn)
    local number = turn:match("^%d+")
    local outer = tickets[number]
    local ticket = new_ticket()
    if outer and outer.moves then
        -- The ticket keeps its place or its slot, so the two change numbers.
        outer.number, ticket.number, outer.moves = ticket.number, outer.number, nil
        outer, ticket = ticket, outer
        tickets[outer.number], tickets[ticket.number] = outer, ticket
    elseif outer and outer.pod then
        ticket.deadline = outer.deadline
        queues.distrust(outer.pod)
        queues.avoid(outer.route, outer.pod)
        queues.leave(outer)
        enter(outer.route, ticket, true)
    elseif tonumber(number) >= first_number then
        ticket.turn = GONE
    else
        ticket.find, ticket.name = from_worker, turn:match("%S*$")
        if not turn:find(" worker_", 1, true) then
            -- Its pod has failed it, and the old worker does not know that the slot is free.
            table.insert(requests.retried, number)
            call_tidebook()
        end
    end
    ticket.is_inner = true
    if outer then
        outer.inner = ticket
    end
    return turn_of(ticket)
end)

core.register_action("wait", { "http-req" }, function(txn)
    local number = txn:get_var("txn.ticket")
    local ticket = tickets[number]
    advance(ticket)
    local turn = ticket.turn
    -- A request can receive no more if its caller has hung up, but also if its body has filled the buffer.
    if not txn.req:may_recv() and txn.req:input() < MAY_FILL_BUFFER then
        turn = GONE
    elseif not turn and ticket.waits and not ticket.is_inner and txn.f:fc_http_major() == 1 then
        -- HAProxy 3.0 notices that a caller of HTTP/1 has hung up only once it has passed the request on. So one
        -- that has to wait for long is passed on to HAProxy itself, and waits there.
        ticket.waits_since = ticket.waits_since or queues.now()
        if queues.now() - ticket.waits_since >= UNWATCHED_S then
            ticket.moves, turn = true, "worker_http " .. ticket.route.name
        end
    end
    if turn then
        txn:set_var("txn.turn", number .. " " .. turn)
        return act.CONTINUE
    end
    act.wake_time(ticket.waits and queues.pause_ms(ticket) or LOOK_MS)
    return act.YIELD
end)

core.register_converters("move_inside", function(turn, protocol)
    local ticket = tickets[turn:match("^%d+")]
    if not ticket.pod or ticket.is_inner then
        return turn
    end
    ticket.moves = true
    return ("%s worker_%s %s"):format(ticket.number, protocol or ticket.route.protocol, ticket.route.name)
end)

core.register_converters("answered", function(number)
    local ticket = tickets[number]
    local pod = ticket.pod
    if pod and not ticket.answered then
        ticket.answered = true
        pod.unanswered, pod.answers, pod.given_up, pod.changed = pod.unanswered - 1, pod.answers + 1, 0, true
        return ticket.route.on_answer
    end
    return 0
end)

-- HAProxy has no timer for a whole request. So the report names the streams that are overdue, and Tidebook ends them.
core.register_converters("set_deadline", function(text)
    local number, port, stream = text:match("(%d+) (%d+) (%d+)")
    local ticket = tickets[number]
    if not ticket.pod.is_peer then
        ticket.stream, ticket.ends_at = ("[%s,%s]"):format(port, stream), ticket.sent_at + ticket.route.whole_s
    end
    return 0
end)

local function note_broken(ticket)
    note_error("pod_broke")
    ticket.broke = true
    queues.distrust(ticket.pod)
end

-- The body of an error. `fault` is given if the request has been sent to a pod.
core.register_converters("explain", function(number, fault)
    local ticket = tickets[number]
    if ticket.text then
        return ticket.text
    end
    local pod = ticket.pod
    if not pod then
        return "The request was passed on, and no answer came."
    end
    local who = pod.is_peer and ("The gateway %s:%d"):format(pod.ip, pod.port) or "The pod " .. pod.name
    if fault == "timeout" then
        note_error("pod_timeout")
        return ("%s did not begin an answer within %g s."):format(who, ticket.route.silence_s)
    end
    note_broken(ticket)
    return who .. " closed the connection without an answer, or gave one that cannot be passed on."
end)

-- Returns the name of the request's pod.
local function finish(number)
    stop_counting_steps()
    local ticket = tickets[number]
    tickets[number] = nil
    local pod = ticket.pod
    if pod and not (ticket.answered or ticket.broke or ticket.moves) then
        pod.given_up = pod.given_up + 1
    end
    queues.leave(ticket)
    local inner = ticket.inner
    if inner and not (inner.turn or inner.finished) then
        queues.leave(inner)
        inner.turn = GONE
    end
    if ticket.is_inner then
        ticket.finished, ticket.last_pod = true, pod
    elseif ticket.answered then
        -- One that has had no answer is not used again, as its number may still be on its way to `admit_again`.
        keep_as_spare(ticket)
    end
    pod = pod or inner and (inner.pod or inner.last_pod)
    return pod and pod.name or "-"
end

-- HAProxy makes the line of the access log when a request has ended. That calls this.
core.register_converters("finish", finish)

-- It makes no line in one case: if a pod closes a connection that was used before and gives no answer, it closes the
-- caller's too. Such a request is found by its stream being gone.
core.register_task(function()
    local streams = core.backends.streams.stktable
    while true do
        local looked_at = 0
        for number, ticket in pairs(tickets) do
            if not (ticket.answered or ticket.waits) then
                looked_at = looked_at + 1
                local stream = streams:lookup(number)
                if stream and stream.conn_cur == 0 then
                    if ticket.pod and not ticket.moves then
                        note_broken(ticket)
                    end
                    finish(number)
                end
            end
        end
        core.msleep(math.max(SWEEP_MS, looked_at // 2))
    end
end)

return requests

-- The steps of a request, which haproxy.cfg calls.
--
-- Each request has a ticket. The configuration keeps the ticket's number and its *turn*, which says what to do:
--
--     NUMBER wait
--     NUMBER refuse STATUS
--     NUMBER BACKEND IP PORT SILENCE_MS STREAM_SILENCE_MS keep|close ROUTE

local hosts = require("hosts")
local queues = require("queues")

local requests = {
    tickets = {},
    -- How many errors of each cause there have been since the last report.
    errors = {},
    -- Whether Tidebook has given this worker its routes.
    has_routes = false,
    -- Whether the next report is more than a moment away.
    resting = true,
    -- IP and port at which Tidebook answers the other gateways.
    reports_at = nil,
}

local BELL = "unix@" .. os.getenv("TIDEBOOK_FOLDER") .. "/bell.sock"
-- A new pod can call, and another gateway can pass a request on, before the news of it or of its workload is here.
local NEWS_S = 3
local TIDEBOOK_S = 30
local LOOK_MS = 5
local MAX_SPARE_TICKETS = 1000
local COLON = (":"):byte()

local tickets = requests.tickets
-- A retry can cross from one worker to the next, so their numbers must differ. Each begins at its time of birth.
local last_number = nil
-- Making a ticket costs more than all else that is done for a request, so tickets are used again.
local spare_tickets = {}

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
    if not route then
        local hint = "Unless `hosts` says otherwise, each has NAME.NAMESPACE."
        refuse(ticket, 404, "unknown_host", ("No workload has the host %s. %s"):format(hosts.shown(ticket.host), hint))
    elseif hosts.admits(route, ticket.caller) then
        enter(route, ticket)
    elseif has_waited(ticket, NEWS_S) then
        local text = ("The NetworkPolicies of %s do not admit the caller %s."):format(route.name, ticket.caller)
        refuse(ticket, 403, "forbidden", text)
    end
end

local function from_worker(ticket)
    local route = queues.routes[ticket.name]
    if route and not route.removed then
        enter(route, ticket)
    elseif has_waited(ticket, NEWS_S) then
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
    local ticket = table.remove(spare_tickets)
    if not ticket then
        last_number = (last_number or core.now().sec * 1000000 + core.now().usec) + 1
        ticket = { number = tostring(last_number) }
    end
    tickets[ticket.number] = ticket
    return ticket
end

local function turn_of(ticket)
    advance(ticket)
    return ticket.number .. " " .. (ticket.turn or "wait")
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
    local ticket = new_ticket()
    local caller, host = split(caller_and_host)
    ticket.find, ticket.caller, ticket.host = from_caller, caller, hosts.owners[host] and host or hosts.without_port(host)
    return turn_of(ticket)
end)

core.register_converters("admit_peer", function(caller_and_name, wants_report)
    local ticket = new_ticket()
    ticket.find, ticket.wants_report = from_peer, wants_report == "report"
    ticket.caller, ticket.name = split(caller_and_name)
    return turn_of(ticket)
end)

-- Takes the turn that the request had before. Its pod has failed it, or an old worker has passed it on.
core.register_converters("admit_again", function(turn)
    local failed = tickets[turn:match("^%d+")]
    local ticket = new_ticket()
    if failed and failed.pod then
        ticket.deadline = failed.deadline
        queues.distrust(failed.pod)
        queues.avoid(failed.route, failed.pod)
        queues.leave(failed)
        enter(failed.route, ticket, true)
    else
        ticket.find, ticket.name = from_worker, turn:match("%S*$")
    end
    return turn_of(ticket)
end)

core.register_action("wait", { "http-req" }, function(txn)
    local number = txn:get_var("txn.ticket")
    local ticket = tickets[number]
    advance(ticket)
    if ticket.turn then
        txn:set_var("txn.turn", number .. " " .. ticket.turn)
        ticket.sent_at = queues.now()
        return act.CONTINUE
    end
    if not (txn.req:may_recv() or txn.req:is_full()) then
        -- The caller has hung up.
        return act.ABORT
    end
    act.wake_time(ticket.waits and queues.pause_ms(ticket) or LOOK_MS)
    return act.YIELD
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

-- The body of an error. `fault` is given if the request has been sent to a pod.
core.register_converters("explain", function(number, fault)
    local ticket = tickets[number]
    if ticket.text then
        return ticket.text
    end
    local pod = ticket.pod
    local who = not pod and "The pod" or pod.is_peer and "The gateway " .. pod.ip .. ":" .. pod.port or "The pod " .. pod.name
    if fault == "timeout" then
        note_error("pod_timeout")
        local waited_s = (queues.now() - (ticket.sent_at or queues.now()) + 0.01) // 0.1 / 10
        return ("%s did not begin an answer within %g s."):format(who, waited_s)
    end
    note_error("pod_broke")
    ticket.broke = true
    if pod then
        queues.distrust(pod)
    end
    return who .. " closed the connection without an answer, or gave one that cannot be passed on."
end)

-- HAProxy makes the line of the access log when a request has ended, in whatever way. That calls this.
core.register_converters("finish", function(number)
    local ticket = tickets[number]
    tickets[number] = nil
    local pod = ticket.pod
    if pod and not ticket.answered and not ticket.broke then
        pod.given_up = pod.given_up + 1
    end
    queues.leave(ticket)
    -- The number of a request that has had no answer may still be on its way to `admit_again`.
    if ticket.answered and #spare_tickets < MAX_SPARE_TICKETS then
        ticket.turn, ticket.route, ticket.deadline, ticket.since, ticket.answered, ticket.ends_at = nil
        spare_tickets[#spare_tickets + 1] = ticket
    end
    return pod and pod.name or "-"
end)

return requests

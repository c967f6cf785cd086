-- Each workload's request queue: which pod a request goes to, who waits, and for how long they were here.
--
-- It does what consumers/gateway/request_queue.py does for the built-in proxy. HAProxy has one thread, and no
-- function here yields, so each runs as a whole.

local queues = {
    -- By the name of a workload or pool. One that has been removed stays until its last request has been reported.
    routes = {},
    -- The same, by the digest of that name.
    by_digest = {},
    -- The routes that the next report must cover, as a set.
    active = {},
    -- After a reload the new worker has the slots, so this one passes it every request that has none yet.
    retired = false,
}

local NO_LIMIT = math.maxinteger
local CONNECT_S = 5
local RETRY_MS = 100
-- A pod with one worker serves only one connection, so that one must end now and then, or the others would starve.
local RENEW_S = 1
local DISTRUST_S = 60

function queues.now()
    local time = core.now()
    return time.sec + time.usec / 1e6
end

local now = queues.now

function queues.clear_sums(route)
    route.arrived, route.sent, route.timed_out, route.overflowed = 0, 0, 0, 0
    route.waiting_s, route.in_pods_s, route.passed_s = 0.0, 0.0, 0.0
end

function queues.route(name)
    local route = queues.routes[name]
    if not route then
        route = {
            name = name,
            -- The pods that take requests, as a list. `known` also has those that only finish theirs, by name.
            pods = {},
            known = {},
            last_chosen = 0,
            waiting = 0,
            in_pods = 0,
            passed = 0,
            counted_to = now(),
            moved_at = 0,
        }
        queues.clear_sums(route)
        queues.routes[name] = route
    end
    return route
end

-- Brings the request-seconds up to now. It is called before any change to the number of requests.
function queues.count(route)
    local time = now()
    local elapsed_s = time - route.counted_to
    route.counted_to = time
    if elapsed_s > 0 then
        route.waiting_s = route.waiting_s + route.waiting * elapsed_s
        route.in_pods_s = route.in_pods_s + route.in_pods * elapsed_s
        route.passed_s = route.passed_s + route.passed * elapsed_s
    end
    queues.active[route] = true
    return time
end

local count = queues.count

-- The pod with a free slot and the fewest requests. Equal ones take turns.
local function choose(route)
    local pods, best, best_index = route.pods, nil, nil
    local total = #pods
    for step = 0, total - 1 do
        local index = (route.last_chosen + step) % total + 1
        local pod = pods[index]
        if pod.busy < pod.slots and not pod.avoided and (not best or pod.busy < best.busy) then
            best, best_index = pod, index
            if pod.busy == 0 then
                break
            end
        end
    end
    route.last_chosen = best_index or route.last_chosen
    return best
end

local function take_slot(route, ticket)
    if queues.retired then
        ticket.turn = "worker_" .. route.protocol .. " " .. route.name
        return true
    end
    local pod = choose(route)
    if not pod then
        return false
    end
    pod.busy = pod.busy + 1
    pod.unanswered = pod.unanswered + 1
    if pod.is_peer then
        route.passed = route.passed + 1
    else
        route.in_pods = route.in_pods + 1
        route.sent = route.sent + 1
    end
    local time = route.counted_to
    ticket.pod, ticket.turn, ticket.sent_at = pod, pod.turn, time
    if time > pod.renew_at or time < pod.trusted_from then
        ticket.turn, pod.renew_at = pod.closing_turn, time + RENEW_S
    end
    return true
end

-- The waiting requests are a doubly linked list, so that any can leave at once. Their places are numbered in order.
local function link(route, ticket, before, after)
    ticket.before, ticket.after, ticket.waits = before, after, true
    if before then
        before.after = ticket
    else
        route.first = ticket
    end
    if after then
        after.before = ticket
    else
        route.last = ticket
    end
    ticket.place = before and before.place + 1 or after and after.place - 1 or 0
    route.waiting = route.waiting + 1
end

local function unlink(route, ticket)
    local before, after = ticket.before, ticket.after
    if before then
        before.after = after
    else
        route.first = after
    end
    if after then
        after.before = before
    else
        route.last = before
    end
    ticket.before, ticket.after, ticket.waits = nil, nil, nil
    route.waiting = route.waiting - 1
end

function queues.serve_waiting(route)
    if route.first then
        local time = count(route)
        while route.first and take_slot(route, route.first) do
            unlink(route, route.first)
            route.moved_at = time
        end
    end
end

-- Gives the ticket a slot or a place in the queue, and returns false if the queue is full.
-- A request that is retried, because its pod failed, keeps its place at the front.
function queues.enter(route, ticket, is_retry)
    local time = count(route)
    ticket.route = route
    ticket.deadline = ticket.deadline or time + route.queue_timeout_s
    if not is_retry and not queues.retired then
        route.arrived = route.arrived + 1
    end
    if not route.first then
        if take_slot(route, ticket) then
            return true
        end
        route.moved_at = time
    end
    if is_retry then
        link(route, ticket, nil, route.first)
    elseif route.waiting < route.queue_depth then
        link(route, ticket, route.last, nil)
    else
        route.overflowed = route.overflowed + 1
        return false
    end
    return true
end

-- Gives up the ticket's slot, or its place in the queue.
function queues.leave(ticket)
    local route, pod = ticket.route, ticket.pod
    if ticket.waits then
        count(route)
        unlink(route, ticket)
    elseif pod then
        count(route)
        ticket.pod = nil
        pod.busy = pod.busy - 1
        pod.changed = true
        if not ticket.answered then
            pod.unanswered = pod.unanswered - 1
        end
        if pod.is_peer then
            route.passed = route.passed - 1
        else
            route.in_pods = route.in_pods - 1
        end
        queues.serve_waiting(route)
    end
end

-- How long a waiting request sleeps before it looks for its turn, as HAProxy lets no request wake another.
-- The front of a queue that moves looks every millisecond. The others look less often, but before they can be due.
function queues.pause_ms(ticket)
    local route = ticket.route
    local standstill_ms = (now() - route.moved_at) * 1000
    local ahead = ticket.place - route.first.place
    return math.min(500, 1 + math.min(9, math.floor(standstill_ms / 50)) + ahead // route.width)
end

local function takes_connections(pod)
    local socket = core.tcp()
    socket:settimeout(CONNECT_S)
    local connected = socket:connect((pod.ip:find(":") and "ipv6@" or "ipv4@") .. pod.ip, pod.port)
    socket:close()
    return connected
end

-- A pod that fails a request may be one that closes its connections without saying so. So for a while each of them
-- carries only one request.
function queues.distrust(pod)
    pod.trusted_from = now() + DISTRUST_S
end

-- A pod that has failed a request gets no other until it takes a connection again.
function queues.avoid(route, pod)
    if pod.avoided then
        return
    end
    pod.avoided = true
    core.register_task(function()
        repeat
            core.msleep(RETRY_MS)
        until not pod.listed or takes_connections(pod)
        pod.avoided = nil
        queues.serve_waiting(route)
    end)
end

local function new_pod(given)
    return {
        name = given.name,
        is_peer = given.is_peer,
        busy = 0,
        unanswered = 0,
        answers = 0,
        given_up = 0,
        renew_at = now() + RENEW_S,
        trusted_from = 0,
    }
end

-- `pods` is a list of {name, ip, port, slots, is_peer, turn, closing_turn}. With no `slots` there is no limit.
function queues.set_pods(route, pods)
    for _, pod in ipairs(route.pods) do
        pod.listed = nil
    end
    local slots = 0
    route.pods = {}
    for index, given in ipairs(pods) do
        local pod = route.known[given.name] or new_pod(given)
        pod.ip, pod.port, pod.turn, pod.closing_turn = given.ip, given.port, given.turn, given.closing_turn
        pod.slots, pod.listed = given.slots or NO_LIMIT, true
        route.pods[index], route.known[pod.name] = pod, pod
        slots = slots + math.min(pod.slots, 8)
    end
    -- About how many requests can leave the queue in a millisecond.
    route.width = slots == 0 and 4 or math.min(slots, 8)
    -- The next report forgets the pods that are done with.
    count(route)
    queues.serve_waiting(route)
end

return queues

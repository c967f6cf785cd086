-- Which workload a request is for, and whether its caller may reach it.

local queues = require("queues")

local hosts = {
    -- The name of the workload or pool for each host.
    owners = {},
    -- {bounds, addresses} for each set of allowed callers, by its name.
    callers = {},
    -- The addresses of the other gateways, as a set.
    peers = {},
    -- Whether a host with no dot is completed by the caller's namespace, which only Tidebook can find.
    completes = false,
    -- The callers whose namespace the next report asks for, as a set.
    asked = {},
    -- The route that a caller and a host have led to, since Tidebook last changed anything.
    found = {},
    -- When Tidebook last took a report.
    heard_at = 0,
}

local MAX_HOST_LENGTH = 253
local DOT = ("."):byte()
-- An address may pass to a pod of another namespace. So an answer is renewed while in use, and an old one is used
-- only while Tidebook is silent.
local RENEW_S, TRUST_S, UNKNOWN_S, SILENT_S = 2, 5, 0.2, 3
local MAX_SUFFIXES, MAX_FOUND = 100000, 10000
local found_count = 0
local suffixes, suffix_count = {}, 0

function hosts.forget()
    hosts.found, found_count = {}, 0
end

function hosts.is_short(host)
    return hosts.completes and not host:find(".", 1, true)
end

function hosts.remember(caller_and_host, host, route)
    if found_count == MAX_FOUND then
        hosts.forget()
    end
    if not hosts.is_short(host) and #caller_and_host <= 2 * MAX_HOST_LENGTH then
        hosts.found[caller_and_host], found_count = route, found_count + 1
    end
end

function hosts.set_suffix(caller, suffix)
    if not suffixes[caller] then
        if suffix_count == MAX_SUFFIXES then
            suffixes, suffix_count = {}, 0
        end
        suffix_count = suffix_count + 1
    end
    suffixes[caller] = { text = suffix, at = queues.now() }
end

-- The host in full, or nil while Tidebook's answer is awaited.
function hosts.complete(host, caller)
    if not hosts.is_short(host) then
        return host
    end
    local suffix, time = suffixes[caller], queues.now()
    -- A caller that is not known may be a new pod, and be known in a moment.
    local trust_s = suffix and suffix.text == "" and UNKNOWN_S or TRUST_S
    if suffix and (time - suffix.at < trust_s or time - hosts.heard_at > SILENT_S) then
        hosts.asked[caller] = time - suffix.at > RENEW_S or nil
        return host .. suffix.text
    end
    hosts.asked[caller] = true
end

-- Takes a Host header in lower case.
function hosts.without_port(host)
    host = host:match("^(.*):%d*$") or host
    return host:byte(-1) == DOT and host:sub(1, -2) or host
end

-- The route for the host itself, or else for the longest wildcard that matches, or else for `*`.
function hosts.find(host)
    local owners = hosts.owners
    local name = owners[host]
    local dot = not name and #host <= MAX_HOST_LENGTH and host:find(".", 1, true)
    while dot and not name do
        name = owners["*" .. host:sub(dot)]
        dot = host:find(".", dot + 1, true)
    end
    return queues.routes[name or owners["*"]]
end

-- Takes an IP address, and gives it in hexadecimal digits, with its version first so that the two kinds sort apart.
local function digits_of(address)
    local a, b, c, d = address:match("^(%d+)%.(%d+)%.(%d+)%.(%d+)$")
    if a then
        return ("4%02x%02x%02x%02x"):format(a, b, c, d)
    end
    local function groups(text)
        return (text:gsub("(%x+):?", function(group)
            return ("0"):rep(4 - #group) .. group
        end))
    end
    local head, tail = address:match("^(.*)::(.*)$")
    head, tail = groups(head or address), groups(tail or "")
    return "6" .. head .. ("0"):rep(32 - #head - #tail) .. tail
end

-- `callers.bounds` has the first and the last address of each network, in order.
local function in_networks(callers, caller)
    local bounds, digits = callers.bounds, digits_of(caller)
    local low, high = 1, #bounds // 2
    while low <= high do
        local middle = (low + high) // 2
        if digits < bounds[2 * middle - 1] then
            high = middle - 1
        elseif digits > bounds[2 * middle] then
            low = middle + 1
        else
            return true
        end
    end
    return false
end

function hosts.admits(route, caller)
    if not route.callers then
        return true
    end
    local callers = hosts.callers[route.callers]
    if not callers then
        return false
    end
    if callers.addresses[caller] then
        return true
    end
    return in_networks(callers, caller)
end

-- Takes any text, and gives a short piece of it that is safe to show.
function hosts.shown(text)
    return "'" .. text:sub(1, MAX_HOST_LENGTH):gsub("[^ -~]", "?") .. "'"
end

return hosts

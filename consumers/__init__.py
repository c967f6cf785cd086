"""The running roles. `role.py` says what a role is.

From scrape to scale, a sample passes through `scraper`, `reporter`, the bus and `decider`, which stores events. The
`relay` publishes the commands that those stand for, the `executor` applies them, and the `watcher` reports the pods
that result.

From zero, a request waits in `gateway`, which reports it at once. That sample takes the same way to the executor, and
the gateway forwards the request as soon as the platform shows a ready pod. If no order comes, `fallback_activator`
wakes the workload. `pools` does the same for functions.
"""

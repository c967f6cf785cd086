# What stability.md promises, by place. Add with `python -m tests.app.surface`, and never remove.
tidebook demo: [--trace, --pool, --db, --kafka, --json, --worker, --hpa, --assess, --html]
tidebook status: [--db, --json]
tidebook history: [WORKLOAD, --from, --to, --last, --db, --json]
tidebook explain: [WORKLOAD, --at, --db, --json, --from, --to]
tidebook replay: [WORKLOAD, --db, --json]
tidebook compare: [WORKLOAD, --from, --to, --pods, --seconds, --db, --json]
tidebook dead-letters: [ID, --resend, --last, --db, --kafka, --json]
tidebook run: [--config, --role, --db, --kafka, --kubernetes, --knative, --fission, --shadow, --kubeconfig, --namespace,
  --set, --gateway-service, --gateway-listen, --stats-listen, --executor-listen, --advertise, --pass-stats-to, --knative-namespace,
  --cluster-domain, --api-rate, --scrape-through-api, --admin, --instance, --keep-samples, --keep-events, --json-logs,
  --text-logs, --sources, --peer-listen, --proxy, --haproxy-folder, --tls-listen, --tls-certificate, --tls-key,
  --access-log, --collector-listen, --report-to, --gateway-secret, --stats-from, --hpa-sync-period, --hpa-downscale-stabilization,
  --hpa-tolerance]
tidebook simulate: [TRACE, --policy, --set, --seed, --durations, --duration, --pod-start, --workload, --jobs, --db,
  --json, --column]
tidebook whatif: [WORKLOAD, --set, --policy, --from, --to, --pod-start, --db, --json]
tidebook tune: [WORKLOAD|TRACE, --from, --to, --policy, --set, --seed, --durations, --duration, --pod-start, --workload,
  --sample, --jobs, --db, --json, --column]
tidebook ui: [--db, --listen, --json]
tidebook token: [--json, --read-only]
tidebook pin: [WORKLOAD, N, --for, --reason, --by, --url, --json, --kubernetes]
tidebook pause: [WORKLOAD, --reason, --for, --by, --url, --json, --kubernetes]
tidebook resume: [WORKLOAD, --reason, --by, --url, --json, --kubernetes]
tidebook schedule: [WORKLOAD, N, --hours, --zone, --for, --reason, --days, --by, --url, --json, --kubernetes]
tidebook unschedule: [WORKLOAD, --reason, --by, --url, --json, --kubernetes]
tidebook export: [events|samples, WORKLOAD, --from, --to, --format, --output, -o, --db, --json]
tidebook db upgrade: [--db, --json]
tidebook db compact: [--keep-samples, --keep-events, --db, --json]
tidebook db grant: [ROLE, --whole-log, --db, --json, --namespace]
tidebook demo --json: [workload, requests, failed, peak_replicas, final_replicas, phases, mismatches]
tidebook demo --pool --json: [pool, requests, failed, pool_start_ms, plain_start_ms, warm_call_ms, mismatches]
tidebook explain --json: [workload, at, policy, phase, desired, ready, mode, panic, reason, summary, observed_stable,
  observed_panic, target, why_this_count, why_no_change, keeps_from_zero, keeps_from_zero.code, keeps_from_zero.text,
  keeps_from_zero.until, zero_at, wakes_at, last_change, notes, departures, basis, signals, signals.name, signals.kind,
  signals.reads, signals.unit, signals.value, signals.target, signals.count, signals.reason, signals.latest, signals.latest_at,
  signals.health, signals.problem, signals.silent_since, signals.value_text, signals.latest_text, signals.target_text,
  signals.remark, deciding_signal, keeps_from_zero.signal, held_by, held_until, agreement]
tidebook explain POOL --json: [workload, subject, at, phase, desired, reason, summary, sections, functions, pods,
  pods.pod, pods.phase, pods.stage, pods.since, pods.functions, pods.why, notes, observed_stable, observed_panic,
  basis]
tidebook replay --json: [streams, events, verified_only, inputs, mismatches, differences, differences.workload,
  differences.version, differences.kind, differences.detail, not_replayable, not_replayable.workload, not_replayable.version,
  not_replayable.kind, not_replayable.detail, cuts, cuts.workload, cuts.samples_from, cuts.events_from]
tidebook compare --json: [workloads, workloads.workload, workloads.seconds, workloads.seconds_equal, workloads.seconds_within_one,
  workloads.live_pod_seconds, workloads.shadow_pod_seconds, workloads.differences, workloads.differences.start,
  workloads.differences.end, workloads.differences.at, workloads.differences.live, workloads.differences.shadow,
  workloads.differences.cause, workloads.differences.why, workloads.dropped, cannot_see, workloads.seconds_blind,
  workloads.mostly_blind, workloads.seconds_missing, workloads.missing]
tidebook simulate --json: [format, since, until, settings, seed, workloads, requests, cold_starts, refused, pod_starts,
  pod_seconds, idle_pod_seconds, scale_changes, waiting_s, wait_p50_s, wait_p99_s, assumptions, by_workload, by_workload.requests,
  by_workload.cold_starts, by_workload.pod_starts, by_workload.pod_seconds, overload_share, by_workload.overload_share]
tidebook whatif --json: [workload, since, until, changes, requests, recorded, recorded.pod_seconds, recorded.cold_starts,
  recorded.waiting_s, recorded.overloaded_s, recorded.refused, recorded.scale_changes, recorded.peak_pods, recorded.pods,
  model, model.pod_seconds, model.cold_starts, model.waiting_s, model.overloaded_s, model.refused, model.scale_changes,
  model.peak_pods, model.pods, candidate, candidate.pod_seconds, candidate.cold_starts, candidate.waiting_s, candidate.overloaded_s,
  candidate.refused, candidate.scale_changes, candidate.peak_pods, candidate.pods, model_error, trust, warnings,
  assumptions, seconds_missing, estimated, recorded.backlogs, recorded.backlogs.peak, recorded.backlogs.mean_wait_s,
  recorded.backlogs.left, model.backlogs, model.backlogs.peak, model.backlogs.mean_wait_s, model.backlogs.left,
  candidate.backlogs, candidate.backlogs.peak, candidate.backlogs.mean_wait_s, candidate.backlogs.left]
tidebook tune --json: [subject, since, split, until, present, present.changes, present.earlier, present.earlier.requests,
  present.earlier.pod_seconds, present.earlier.cold_starts, present.earlier.waiting_s, present.earlier.overloaded_s,
  present.earlier.refused, present.later, present.later.requests, present.later.pod_seconds, present.later.cold_starts,
  present.later.waiting_s, present.later.overloaded_s, present.later.refused, present.on_frontier, trials, trials.changes,
  trials.earlier, trials.earlier.requests, trials.earlier.pod_seconds, trials.earlier.cold_starts, trials.earlier.waiting_s,
  trials.earlier.overloaded_s, trials.earlier.refused, trials.later, trials.later.requests, trials.later.pod_seconds,
  trials.later.cold_starts, trials.later.waiting_s, trials.later.overloaded_s, trials.later.refused, trials.on_frontier,
  chosen, chosen.changes, chosen.earlier, chosen.earlier.requests, chosen.earlier.pod_seconds, chosen.earlier.cold_starts,
  chosen.earlier.waiting_s, chosen.earlier.overloaded_s, chosen.earlier.refused, chosen.later, chosen.later.requests,
  chosen.later.pod_seconds, chosen.later.cold_starts, chosen.later.waiting_s, chosen.later.overloaded_s, chosen.later.refused,
  chosen.on_frontier, recommended, summary, trust, warnings, assumptions, paste_into, seconds_missing, present.earlier.backlog_wait_s,
  present.later.backlog_wait_s, trials.earlier.backlog_wait_s, trials.later.backlog_wait_s, chosen.earlier.backlog_wait_s,
  chosen.later.backlog_wait_s, manifest, weighed]
tidebook status --json: [workloads, pools, notices, dead_letters, workloads.workload, workloads.partition, workloads.version,
  workloads.hash, workloads.updated_at, workloads.policy, workloads.phase, workloads.phase_reason, workloads.phase_since,
  workloads.desired, workloads.ready, workloads.mode, workloads.panic, workloads.hold, workloads.override, workloads.executor,
  workloads.capped, workloads.as_of, pools.workload, pools.subject, pools.at, pools.phase, pools.desired, pools.reason,
  pools.summary, pools.sections, pools.functions, pools.pods, pools.notes, pools.observed_stable, pools.observed_panic,
  notices.at, notices.partition, notices.kind, notices.detail, workloads.concerns, workloads.stuck_gauge, workloads.troubled,
  pools.basis, behind, workloads.deciding_signal, workloads.silent_signals, workloads.signal_problems]
tidebook history --json: [workload, subject, events, dropped, events.version, events.at, events.type, events.data,
  events.text, gaps]
tidebook dead-letters --json: [dead_letters, resent, dead_letters.id, dead_letters.at, dead_letters.topic, dead_letters.partition,
  dead_letters.message_offset, dead_letters.reason, dead_letters.detail, dead_letters.value, dead_letters.resent]
tidebook export --json: [rows, output, dropped, gaps]
tidebook token --json: [token]
tidebook db upgrade --json: [before, after]
tidebook db compact --json: [repacked_inputs, dropped_inputs, dropped_events, dropped_workloads, dropped_dead_letters,
  dropped_notices, waiting_for_relay]
tidebook db grant --json: [role, created, readable, namespaces]
tidebook pin|pause|resume|schedule|unschedule --json: [workload, override]
tidebook ui --json: [url, needs_token]
variables: [ENABLE_ISTIO, FETCHER_IMAGE, FETCHER_IMAGE_PULL_POLICY, FETCHER_MAXCPU, FETCHER_MAXMEM, FETCHER_MINCPU,
  FETCHER_MINMEM, FISSION_FUNCTION_NAMESPACE, FISSION_INTERNAL_AUTH_SECRET, FISSION_INTERNAL_AUTH_SECRET_OLD, RUNTIME_IMAGE_PULL_POLICY,
  TIDEBOOK_ADVERTISE, TIDEBOOK_DB, TIDEBOOK_FUNCTION_SERVICES, TIDEBOOK_INSTANCE, TIDEBOOK_KAFKA, TIDEBOOK_KAFKA_CA_FILE,
  TIDEBOOK_KAFKA_CERT_FILE, TIDEBOOK_KAFKA_KEY_FILE, TIDEBOOK_KAFKA_PARTITIONS, TIDEBOOK_KAFKA_PASSWORD, TIDEBOOK_KAFKA_PREFIX,
  TIDEBOOK_KAFKA_SASL, TIDEBOOK_KAFKA_TLS, TIDEBOOK_KAFKA_USERNAME, TIDEBOOK_KEEP_EVENTS, TIDEBOOK_KEEP_SAMPLES,
  TIDEBOOK_TOKEN, TIDEBOOK_URL, FETCHER_ALLOW_INSECURE_REGISTRIES, FISSION_INTERNAL_AUTH_SECRET_NAME, FISSION_BUILDER_NAMESPACE,
  TIDEBOOK_PYTHON, TIDEBOOK_OPEN_METRICS, TIDEBOOK_READ_TOKEN]
entry point groups: [tidebook.policies]
tidebook.domain.autoscaler.policy: [Advice, Outlook, Policy, Sample, Settings, Situation, Band]
Python Advice: [at, at_once, desired, excess_burst, next_at, observed_panic, observed_stable, panic, ready, reason,
  settled, sustained]
Python Outlook: [ends, missing_seconds, silent]
Python Policy: ['advise(workload,now)', 'outlook(workload,now)', 'reconfigure(workload,now)', 'record(sample,workload,now)',
  'rest(workload,at)', 'start(workload,now)', 'steady_until(workload,now)', 'band(workload,load,now)', 'record_all(samples,workload,times)']
Python Sample: [at, concurrency, gateway, load(metric), overflowed, partial, pods, proxied_concurrency, proxied_rps,
  queued, rps, sampled, source, timed_out, v, workload, cold_starts, arrived, most_pods, problem, signal, value]
Python Settings: [activation_scale, activator_capacity, algorithm, allow_for_start_time, cold_start_cost, container_concurrency,
  departures, drain_timeout, enable_scale_to_zero, given, grace_period, initial_scale, max_scale, max_scale_down_rate,
  max_scale_up_rate, metric, min_scale, needs_evidence, panic_threshold, panic_window, policy, progress_deadline,
  queue_depth, queue_timeout, reachable, retention_period, scale_down_delay, scraped, stable_window, stale_after,
  target, target_burst_capacity, total, request_timeout, response_idle_timeout, response_start_timeout, timeouts,
  trust_idle_gateway, protocol, serves, signals, hpa, overload_budget]
Python Situation: [desired, ready, settings, start_time, reads_backlog]
GET /api/v1/workloads: ['?search', '?show', '?offset', '?limit', known_until, stale, counts, notices, workloads,
  workloads.workload, workloads.policy, workloads.phase, workloads.phase_since, workloads.desired, workloads.ready,
  workloads.mode, workloads.panic, workloads.hold, workloads.override, workloads.executor, workloads.version, workloads.updated_at,
  workloads.concerns, workloads.concerns.level, workloads.concerns.code, workloads.concerns.text, workloads.last_change,
  workloads.last_change_at, workloads.trend, workloads.utilization, workloads.utilization.unit, workloads.utilization.load,
  workloads.utilization.partial, workloads.utilization.capacity, workloads.utilization.target, workloads.utilization.waiting,
  workloads.unrecorded, workloads.unrecorded.started_at, workloads.unrecorded.ended_at, workloads.unrecorded.cause,
  workloads.unrecorded.text, behind, workloads.deciding_signal, workloads.silent_signals, workloads.utilization.signal,
  workloads.utilization.signal.name, workloads.utilization.signal.kind, workloads.utilization.signal.unit]
GET /api/v1/workloads/{namespace}/{name}: [known_until, stale, status, status.workload, status.policy, status.phase,
  status.phase_since, status.desired, status.ready, status.mode, status.panic, status.hold, status.override, status.executor,
  status.version, status.updated_at, status.concerns, status.concerns.level, status.concerns.code, status.concerns.text,
  status.last_change, status.last_change_at, status.trend, status.utilization, status.utilization.unit, status.utilization.load,
  status.utilization.partial, status.utilization.capacity, status.utilization.target, status.utilization.waiting,
  status.unrecorded, status.unrecorded.started_at, status.unrecorded.ended_at, status.unrecorded.cause, status.unrecorded.text,
  behind, status.deciding_signal, status.silent_signals, status.utilization.signal, status.utilization.signal.name,
  status.utilization.signal.kind, status.utilization.signal.unit]
GET /api/v1/workloads/{namespace}/{name}/history: ['?type', '?before', '?limit', '?from', '?to', events, events.workload,
  events.version, events.at, events.type, events.data, events.text, next, dropped]
GET /api/v1/workloads/{namespace}/{name}/explain: ['?at', as explain --json]
GET /api/v1/workloads/{namespace}/{name}/whatif: ['?set', '?from', '?to', as whatif --json]
GET /api/v1/workloads/{namespace}/{name}/tune: ['?from', '?to', as tune --json]
GET /api/v1/pools: ['?search', '?show', '?offset', '?limit', known_until, stale, counts, notices, pools, pools.workload,
  pools.policy, pools.phase, pools.phase_since, pools.desired, pools.ready, pools.mode, pools.panic, pools.hold,
  pools.override, pools.executor, pools.version, pools.updated_at, pools.concerns, pools.concerns.level, pools.concerns.code,
  pools.concerns.text, pools.last_change, pools.last_change_at, pools.trend, pools.utilization, pools.utilization.unit,
  pools.utilization.load, pools.utilization.partial, pools.utilization.capacity, pools.utilization.target, pools.utilization.waiting,
  pools.unrecorded, pools.unrecorded.started_at, pools.unrecorded.ended_at, pools.unrecorded.cause, pools.unrecorded.text,
  behind, pools.deciding_signal, pools.silent_signals, pools.utilization.signal, pools.utilization.signal.name,
  pools.utilization.signal.kind, pools.utilization.signal.unit]
GET /api/v1/pools/{namespace}/{name}: [known_until, stale, status, status.workload, status.policy, status.phase,
  status.phase_since, status.desired, status.ready, status.mode, status.panic, status.hold, status.override, status.executor,
  status.version, status.updated_at, status.concerns, status.concerns.level, status.concerns.code, status.concerns.text,
  status.last_change, status.last_change_at, status.trend, status.utilization, status.utilization.unit, status.utilization.load,
  status.utilization.partial, status.utilization.capacity, status.utilization.target, status.utilization.waiting,
  status.unrecorded, status.unrecorded.started_at, status.unrecorded.ended_at, status.unrecorded.cause, status.unrecorded.text,
  behind, status.deciding_signal, status.silent_signals, status.utilization.signal, status.utilization.signal.name,
  status.utilization.signal.kind, status.utilization.signal.unit]
GET /api/v1/pools/{namespace}/{name}/history: ['?type', '?before', '?limit', '?function', '?pod', '?from', '?to',
  events, events.workload, events.version, events.at, events.type, events.data, events.text, next, dropped]
GET /api/v1/pools/{namespace}/{name}/explain: ['?at', '?function', '?pod', as explain POOL --json]
GET /api/v1/events: ['?after', '?workload', '?type', workload, version, at, type, data, text]
POST /api/v1/workloads/{namespace}/{name}/overrides: [action, who, why, at, until, replicas, weekly, weekly.days,
  weekly.start_minute, weekly.end_minute, weekly.zone]
GET /api/v1/service: [now, reads_log, takes_overrides, '?workload', caller, user, may_override]
GET /api/v1/openapi.json: []
GET /healthz: []
GET /readyz: []
GET /metrics: []
gauge tidebook_lag_seconds: [partition]
histogram tidebook_decision_seconds: []
histogram tidebook_apply_seconds: []
counter tidebook_commands_total: [outcome]
histogram tidebook_scrape_seconds: []
counter tidebook_scrape_errors_total: [kind]
gauge tidebook_replicas: [workload, state]
counter tidebook_inputs_total: [outcome]
counter tidebook_dead_letters_total: []
counter tidebook_dropped_reports_total: []
counter tidebook_gateway_errors_total: [cause]
counter tidebook_executor_api_errors_total: [status]
gauge tidebook_gateway_in_flight: [pod]
topics: [tidebook.control, tidebook.probes, tidebook.scrapes, tidebook.commands, tidebook.events, tidebook.dead-letters]
message sample: [workload, at, v, source, concurrency, proxied_concurrency, rps, proxied_rps, gateway, queued, timed_out,
  overflowed, pods, sampled, partial, cold_starts, signal, value, problem, most_pods, arrived]
message pods: [workload, at, v, replicas, ready, problems, uid, fence, mark, route, proxying, established, template,
  template.cpu, template.memory, template.gpu, template.labels]
message result: [workload, at, v, fence, outcome, detail, found, replicas]
message scale: [workload, at, v, uid, fence, replicas, at_least, mark, mode, activators, standing, standing.phase,
  standing.phase_reason, standing.initialized, standing.desired, standing.scale_reason, standing.contested, standing.silent]
message of an event: [specversion, id, source, type, subject, time, sequence, datacontenttype, data]
headers of a dead letter: [tidebook-reason, tidebook-detail, tidebook-topic, tidebook-partition, tidebook-offset]
event dev.tidebook.Configured.v1: [settings, settings.policy, settings.departures, settings.metric, settings.algorithm,
  settings.total, settings.target, settings.target_burst_capacity, settings.panic_threshold, settings.max_scale_up_rate,
  settings.max_scale_down_rate, settings.stable_window, settings.panic_window, settings.scale_down_delay, settings.activation_scale,
  settings.activator_capacity, settings.initial_scale, settings.min_scale, settings.max_scale, settings.enable_scale_to_zero,
  settings.grace_period, settings.retention_period, settings.progress_deadline, settings.container_concurrency,
  settings.stale_after, settings.queue_timeout, settings.queue_depth, settings.drain_timeout, settings.cold_start_cost,
  settings.allow_for_start_time, settings.reachable, settings.given, load_from, executor, logic, settings.response_start_timeout,
  settings.response_idle_timeout, settings.request_timeout, settings.trust_idle_gateway, settings.signals, settings.signals.name,
  settings.signals.kind, settings.signals.target, settings.signals.percent, settings.signals.unit, settings.signals.period,
  settings.signals.fallback, settings.signals.from_settings, settings.signals.series, settings.signals.path, settings.signals.port,
  settings.signals.container, settings.signals.source, settings.signals.query, settings.signals.empty_is_zero, settings.signals.group,
  settings.signals.topics, settings.signals.offset_reset, settings.signals.metric_name, settings.signals.selector,
  settings.signals.of, settings.protocol, settings.signals.per_pod, settings.signals.activation, settings.hpa, settings.hpa.up,
  settings.hpa.up.delay, settings.hpa.up.tolerance, settings.hpa.up.limits, settings.hpa.up.limits.amount, settings.hpa.up.limits.percent,
  settings.hpa.up.limits.period, settings.hpa.up.select, settings.hpa.down, settings.hpa.down.delay, settings.hpa.down.tolerance,
  settings.hpa.down.limits, settings.hpa.down.limits.amount, settings.hpa.down.limits.percent, settings.hpa.down.limits.period,
  settings.hpa.down.select, settings.hpa.has_behavior, settings.hpa.sync_period, settings.hpa.cooldown, settings.overload_budget]
event dev.tidebook.Removed.v1: []
event dev.tidebook.Adopted.v1: [reason, replicas, uid, epoch, mark, held]
event dev.tidebook.PodsChanged.v1: [replicas, ready, problems, route, proxying]
event dev.tidebook.ScrapesChanged.v1: [error, problems, route]
event dev.tidebook.RequestsRefused.v1: [timed_out, overflowed, ready, problems]
event dev.tidebook.LoadAssessed.v1: [desired, reason, observed_stable, observed_panic, target, ready, panic, excess_burst,
  signal, signals, signals.name, signals.value, signals.target, signals.count, signals.reason]
event dev.tidebook.HoldChanged.v1: [hold]
event dev.tidebook.PhaseChanged.v1: [phase, reason, problems]
event dev.tidebook.Initialized.v1: []
event dev.tidebook.Overridden.v1: [override, override.action, override.who, override.why, override.at, override.until,
  override.replicas, override.weekly, override.weekly.days, override.weekly.start_minute, override.weekly.end_minute,
  override.weekly.zone]
event dev.tidebook.OverrideEnded.v1: [action]
event dev.tidebook.MinimumChanged.v1: [replicas, until]
event dev.tidebook.Drifted.v1: [found, ordered]
event dev.tidebook.ScaleDecided.v1: [reason, replicas, mode, activators, uid, epoch, mark, at_least, standing, standing.phase,
  standing.phase_reason, standing.initialized, standing.desired, standing.scale_reason, standing.contested, shadow,
  previous, standing.silent, signal]
event dev.tidebook.RouteDecided.v1: [reason, replicas, mode, activators, uid, epoch, mark, at_least, standing, standing.phase,
  standing.phase_reason, standing.initialized, standing.desired, standing.scale_reason, standing.contested, shadow,
  standing.silent]
event dev.tidebook.CommandIssued.v1: [reason, replicas, mode, activators, uid, epoch, mark, at_least, standing,
  standing.phase, standing.phase_reason, standing.initialized, standing.desired, standing.scale_reason, standing.contested,
  shadow, standing.silent]
event dev.tidebook.CommandFinished.v1: [fence, outcome, detail]
event dev.tidebook.ProbeRequested.v1: []
event dev.tidebook.ProbeAnswered.v1: [ok, detail]
event dev.tidebook.PoolConfigured.v1: [settings, settings.runtime, settings.min_size, settings.max_size, settings.size_window,
  settings.shared, settings.exclusive, settings.keep_failed, settings.drain_timeout, executor, logic]
event dev.tidebook.PoolChanged.v1: [replicas, problems]
event dev.tidebook.PoolResized.v1: [reason, replicas, previous, claims, refill_s, uid, epoch, mark]
event dev.tidebook.FunctionConfigured.v1: [function, settings, settings.name, settings.version, settings.requests_per_pod,
  settings.max_pods, settings.once_only, settings.retain_pods, settings.idle_timeout, settings.timeout, settings.start_timeout,
  settings.streaming]
event dev.tidebook.FunctionRemoved.v1: [function]
event dev.tidebook.ClaimMade.v1: [claim, function, version, asked_at, until, warm]
event dev.tidebook.ClaimEnded.v1: [claim, function, outcome, pod, asked_at, warm, queued_s, load_s, problems]
event dev.tidebook.PodClaimed.v1: [pod, function, version, claim, until, again]
event dev.tidebook.LoadChanged.v1: [pod, function, version, claim, state, load_s, failure]
event dev.tidebook.PodMoved.v1: [pod, phase, stage, reason, function, stopped_at]
event dev.tidebook.PodTroubled.v1: [pod, problem]
event dev.tidebook.PodDismissed.v1: [pod, function, action, reason, again]
event dev.tidebook.Checkpointed.v1: [state_digest, inputs_digest]
event dev.tidebook.Faulted.v1: [cause]
SQL events: [workload, version, partition, position, at, seq, type, schema_version, payload, hash]
SQL ops_cold_starts: [workload, version, at, ended_at, seconds, outcome, reason, function, pod, queued_seconds,
  load_seconds]
SQL ops_commands: [workload, version, at, command, replicas, mode, pod, reason, outcome, finished_at, seconds, detail]
SQL ops_decisions: [workload, version, at, previous, replicas, reason, shadow, assessed_at, observed_stable, observed_panic,
  target, panic, signal, observed_signal, signals]
SQL ops_flapping: [workload, hour, changes, reversals, wakes, min_replicas, max_replicas]
SQL ops_pod_seconds: [workload, version, pod, at, ended_at, seconds, pods, ready, pod_seconds, ready_pod_seconds,
  unknown_seconds]
SQL ops_pool_pods: [workload, pod, function, phase, stage, reason, since, created_at, warm_at, claimed_at, serving_at,
  retired_at, gone_at, retired_reason, queued_seconds, load_seconds, failure]
SQL ops_stuck: [workload, problem, since, seconds, detail, signal]
SQL ops_workloads: [workload, policy, executor, phase, phase_reason, phase_since, desired, ready, mode, panic, capped,
  hold, override, last_event_at, as_of, samples_from, events_from, deciding_signal, silent_signals]
roles: [decider, relay, compactor, executor, watcher, scraper, prober, gateway, stats, pools, collector]
settings: [container-concurrency-target-default, container-concurrency-target-percentage, requests-per-second-target-default,
  target-burst-capacity, stable-window, panic-window-percentage, panic-threshold-percentage, max-scale-up-rate,
  max-scale-down-rate, scale-down-delay, enable-scale-to-zero, scale-to-zero-grace-period, scale-to-zero-pod-retention-period,
  activator-capacity, allow-zero-initial-scale, initial-scale, min-scale, max-scale, max-scale-limit, policy, container-concurrency,
  progress-deadline, stale-after, queue-timeout, queue-depth, drain-timeout, cold-start-cost, allow-for-start-time,
  carry-missing-seconds, use-partial-scrapes, raise-on-every-sample, size-jumps-from-latest, apply-settings-at-once,
  wake-at-once, metric, metric-aggregation-algorithm, target, target-utilization-percentage, window, activation-scale,
  response-start-timeout, response-idle-timeout, request-timeout, trust-idle-gateway, scale-up-delay, scale-up-policies,
  scale-down-policies, scale-up-select, scale-down-select, scale-up-tolerance, scale-down-tolerance, sync-period,
  cooldown-period, overload-budget]
policies: [knative, standard, adaptive, hpa]
columns of export events: [workload, time, at, version, seq, type, schema_version, payload, hash]
columns of export samples: [workload, time, at, received_at, seq, source, concurrency, proxied_concurrency, rps,
  proxied_rps, gateway, queued, timed_out, overflowed, pods, sampled, partial, cold_starts, signal, value, problem,
  most_pods, arrived]
tidebook.yaml: [listen, state-directory, defaults, workloads, pools, functions, sources, proxy, tls, access-log]
tidebook.yaml workloads.NAME: [command, directory, env, ready-path, hosts, metrics, executor, settings, protocol,
  signals, schedules, labels, requests]
tidebook.yaml workloads.NAME.metrics: [format, path, concurrency, requests, separate-port]
tidebook.yaml pools.NAME: [command, directory, env, ready-path, min-size, max-size, size-window, keep-failed, drain-timeout]
tidebook.yaml functions.NAME: [pool, code, entry, hosts, requests-per-pod, max-pods, once-only, retain-pods, idle-timeout,
  timeout, start-timeout]
PodAutoscaler tidebook.dev/v1alpha1: [tpa, metadata, spec, spec.target, spec.target.apiVersion, spec.target.kind,
  spec.target.name, spec.port, spec.protocol, spec.service, spec.service.name, spec.service.port, spec.hosts, spec.metrics,
  spec.metrics.format, spec.metrics.port, spec.metrics.path, spec.metrics.concurrency, spec.metrics.requests, spec.settings,
  status, status.observedGeneration, status.phase, status.desiredReplicas, status.readyReplicas, status.mode, status.reason,
  status.conditions, status.conditions.type, status.conditions.status, status.conditions.reason, status.conditions.message,
  status.conditions.lastTransitionTime, spec.signals, spec.schedules, spec.schedules.replicas, spec.schedules.days,
  spec.schedules.hours, spec.schedules.zone, status.lastAccepted, spec.settings.policy, spec.settings.metric, spec.settings.metric-aggregation-algorithm,
  spec.settings.max-scale-up-rate, spec.settings.max-scale-down-rate, spec.settings.target, spec.settings.requests-per-second-target-default,
  spec.settings.container-concurrency-target-default, spec.settings.container-concurrency-target-percentage, spec.settings.target-utilization-percentage,
  spec.settings.panic-window-percentage, spec.settings.panic-threshold-percentage, spec.settings.target-burst-capacity,
  spec.settings.activator-capacity, spec.settings.min-scale, spec.settings.max-scale, spec.settings.max-scale-limit,
  spec.settings.initial-scale, spec.settings.container-concurrency, spec.settings.activation-scale, spec.settings.queue-depth,
  spec.settings.window, spec.settings.stable-window, spec.settings.scale-down-delay, spec.settings.scale-to-zero-pod-retention-period,
  spec.settings.stale-after, spec.settings.cold-start-cost, spec.settings.queue-timeout, spec.settings.progress-deadline,
  spec.settings.scale-to-zero-grace-period, spec.settings.drain-timeout, spec.settings.response-start-timeout, spec.settings.response-idle-timeout,
  spec.settings.request-timeout, spec.settings.enable-scale-to-zero, spec.settings.allow-zero-initial-scale, spec.settings.allow-for-start-time,
  spec.settings.trust-idle-gateway, spec.settings.carry-missing-seconds, spec.settings.use-partial-scrapes, spec.settings.raise-on-every-sample,
  spec.settings.size-jumps-from-latest, spec.settings.apply-settings-at-once, spec.settings.wake-at-once, status.hosts,
  spec.settings.scale-up-select, spec.settings.scale-down-select, spec.settings.scale-up-policies, spec.settings.scale-down-policies,
  spec.settings.scale-up-tolerance, spec.settings.scale-down-tolerance, spec.settings.scale-up-delay, spec.settings.sync-period,
  spec.settings.cooldown-period, spec.settings.overload-budget]
Kubernetes names: [kpa.tidebook.dev, tidebook.dev/autoscaler, tidebook.dev/hand-back, tidebook.dev/keeper, tidebook.dev/loads,
  tidebook.dev/mode, tidebook.dev/order, tidebook.dev/overrides, tidebook.dev/template]
chart values: [image, plain, knative, knative.mode, knative.namespace, fission, fission.enabled, fission.fetcherImage,
  fission.env, fission.env.FETCHER_MINCPU, fission.env.FETCHER_MINMEM, shadow, settings, apiRate, clusterDomain,
  otherTargets, kafka, kafka.hosts, kafka.secret, replicas, replicas.book, replicas.edge, database, database.secret,
  database.storage, keep, keep.samples, keep.events, resources, resources.requests, resources.requests.cpu, resources.requests.memory,
  fission.authSecret, ipv6, token, token.secret, podSpec, sources, sourceSecrets, namespaced, knative.statsFrom,
  replicas.gateway, database.caSecret, database.storageClass, monitoring, monitoring.enabled, monitoring.labels,
  monitoring.openMetrics, networkPolicy, networkPolicy.enabled, networkPolicy.callers, networkPolicy.admins, podLabels,
  podAnnotations, env, volumeMounts, probes, probes.startup, probes.startup.periodSeconds, probes.startup.timeoutSeconds,
  probes.startup.failureThreshold, probes.readiness, probes.readiness.periodSeconds, probes.readiness.timeoutSeconds,
  probes.liveness, probes.liveness.timeoutSeconds, probes.liveness.failureThreshold, gateway, gateway.proxy, gateway.haproxyResources,
  gateway.haproxyResources.requests, gateway.haproxyResources.requests.cpu, gateway.haproxyResources.requests.memory,
  gateway.tlsSecret, gateway.accessLog, gateway.admissionPolicy, gateway.standby, gateway.maxUnavailable, edge,
  edge.maxUnavailable, book, book.maxUnavailable, migration]
tidebook explain --from --json: [workload, start, end, seconds, seconds_at_zero, causes, causes.code, causes.seconds,
  causes.at, causes.text, sources, load_every_seconds, notes, seconds_missing, seconds_silent_at_zero, causes.signal]
gauge tidebook_role_working: [role]
gauge tidebook_load_in_doubt: [workload, cause]
event dev.tidebook.GaugeJudged.v1: [verdict, reading]
event dev.tidebook.StartedDirectly.v1: [pod, function, started_at]
SQL ops_gaps: [workload, at, ended_at, seconds, cause]
tidebook demo --worker --json: [workload, jobs, unfinished, peak_backlog, peak_replicas, final_replicas, phases,
  pod_seconds, whatif_changes, whatif_pod_seconds, mismatches]
Python Band: [high, low, patience_s, until]
POST /api/v1/samples: []
histogram tidebook_poll_seconds: [kind]
histogram tidebook_poll_lateness_seconds: [kind]
counter tidebook_poll_errors_total: [kind, source]
event dev.tidebook.SignalChanged.v1: [signal, health, problem]
signal with series: [series, path, port, unit, target, period, fallback]
signal with resource: [resource, container, target, period, fallback]
signal with query: [query, source, empty-is-zero, unit, target, period, fallback, per-pod, activation]
signal with group: [group, source, topics, offset-reset, target, period, fallback, activation]
signal with metric: [metric, of, selector, unit, target, period, fallback, per-pod, activation]
signal with sent: [sent, unit, target, period, fallback, activation]
schedules: [replicas, hours, zone, days]
source with prometheus: [prometheus, token-file, username, password-file, ca-file, headers, header-files, check-queries]
source with kafka: [kafka, tls, ca-file, cert-file, key-file, sasl, username, password-file]
gauge tidebook_signal_silent: [workload, signal]
gauge tidebook_requests_per_second: [workload]
gauge tidebook_requests_in_flight: [workload]
gauge tidebook_requests_waiting: [workload]
counter tidebook_requests_refused_total: [workload]
counter tidebook_cold_starts_total: [workload]
counter tidebook_cold_start_seconds_total: [workload]
counter tidebook_capped_seconds_total: [workload]
gauge tidebook_gateway_lost_peers: []
tidebook convert: [FILE, --json]
event dev.tidebook.HpaFound.v1: [reason, replicas, uid, scaled_at]
event dev.tidebook.HpaScaled.v1: [previous, replicas, by, reason, signal, agreement, scaled_at]
event dev.tidebook.HpaHeld.v1: [hold, wanted, signal, until, problem]
event dev.tidebook.KedaChanged.v1: [state, fallback, problem, until]
tidebook assess: [--prometheus, --from, --to, --html, --price, --namespace, --selector, --step, --pod-start, --token-file,
  --username, --password-file, --ca-file, --header, --jobs, --json]
tidebook report: [--from, --to, --by, --price, --csv, --db, --json]
GET /api/v1/report: ['?by', '?price', '?from', '?to', since, until, by, prices, total, total.name, total.workloads,
  total.usage, total.usage.pod_hours, total.usage.cpu_hours, total.usage.memory_gib_hours, total.usage.gpu_hours,
  total.usage.money, total.cold_starts, total.at_maximum_s, groups, groups.name, groups.workloads, groups.usage,
  groups.usage.pod_hours, groups.usage.cpu_hours, groups.usage.memory_gib_hours, groups.usage.gpu_hours, groups.usage.money,
  groups.cold_starts, groups.at_maximum_s, labels, notes]
event dev.tidebook.TemplateChanged.v1: [cpu, memory, gpu, labels]
SQL ops_usage: [workload, pod, at, ended_at, seconds, pods, pod_hours, cpu_hours, memory_gib_hours, gpu_hours, at_maximum,
  labels]

# Alert rules for Prometheus. They expect Tidebook's processes to be scraped as the job `tidebook`.
# The chart installs them as a PrometheusRule, with its own job's name.
groups:
  - name: tidebook
    rules:
      - alert: TidebookNotDeciding
        expr: absent(tidebook_role_working{job="tidebook", role="decider"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No decider is known to work, so counts may stand still and the workloads' alerts are silent.
          action: Check that the pods run and can be scraped. /readyz?all names what the decider waits for.

      # Leave this one out where no gateway is meant to run.
      - alert: TidebookNoGateway
        expr: absent(tidebook_role_working{job="tidebook", role="gateway"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No gateway is known to work, so requests for workloads with no pod are lost.
          action: Check that the gateways' pods exist, are scheduled and can be scraped. /readyz names their trouble.

      - alert: TidebookTargetDown
        expr: up{job="tidebook"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          action: See the target's error in Prometheus. For a 401, give it the read-only token; otherwise check the pod.

      - alert: TidebookRoleNotWorking
        expr: tidebook_role_working{job="tidebook"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The role {{ $labels.role }} of {{ $labels.instance }} is not doing its job.
          action: Read the cause in that process's /readyz?all or in its output, and restore what it waits for.

      - alert: TidebookDeciderBehind
        expr: max by (job) (tidebook_lag_seconds{job="tidebook"}) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The decider reads its samples over 10 s late, and lowers no count meanwhile.
          action: Check the database's latency, and give the decider more CPU or more processes.

      - alert: TidebookCommandsFailing
        expr: sum by (job) (rate(tidebook_commands_total{job="tidebook", outcome="failed"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Counts have been decided that cannot be written.
          action: The view ops_commands has each error. Look for a missing right or an admission rule.

      - alert: TidebookDeadLetters
        expr: sum by (job) (increase(tidebook_dead_letters_total{job="tidebook"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: Messages were refused, so some load may not count.
          action: Run `tidebook dead-letters` to see why, and mend their sender.

  # Each of these has its workload's namespace as a label, by which Alertmanager can route it to that team.
  - name: tidebook-workloads
    rules:
      - alert: TidebookRequestsRefused
        # A new decider may count refusals before its first scrape, which no increase would show.
        expr: |
          sum by (workload) (
            increase(tidebook_requests_refused_total{job="tidebook"}[5m]) > 0
            or tidebook_requests_refused_total{job="tidebook"} > 0
              unless last_over_time(tidebook_requests_refused_total{job="tidebook"}[1h] offset 5m)
              and on (job) up{job="tidebook"} offset 5m
          )
        labels:
          severity: critical
          namespace: &namespace '{{ reReplaceAll "^pool:|/.*" "" $labels.workload }}'
        annotations:
          summary: Requests for {{ $labels.workload }} found its queue full, or waited too long for a pod.
          action: Open it in the dashboard. Mend its pods if they are not ready, or else raise max-scale or min-scale.

      - alert: TidebookRequestsWaiting
        expr: max by (workload) (tidebook_requests_waiting{job="tidebook"}) >= 1
        for: 5m
        labels: {severity: warning, namespace: *namespace}
        annotations:
          summary: Requests for {{ $labels.workload }} keep waiting for a pod.
          action: Open it in the dashboard, which says what holds the count. End a pin or a pause, or raise max-scale.

      - alert: TidebookNoReadyPod
        expr: |
          max by (workload) (tidebook_replicas{job="tidebook", state="ordered"}) > 0
          and max by (workload) (tidebook_replicas{job="tidebook", state="ready"}) == 0
        for: 5m
        labels: {severity: critical, namespace: *namespace}
        annotations:
          summary: "{{ $labels.workload }} has pods ordered, and none is ready."
          action: The dashboard gives the pods' problem, such as an image, a quota or a crash.

      - alert: TidebookPodsMissing
        expr: |
          (max by (workload) (tidebook_replicas{job="tidebook", state="ready"}) > 0)
          < max by (workload) (tidebook_replicas{job="tidebook", state="ordered"})
        for: 15m
        labels: {severity: warning, namespace: *namespace}
        annotations:
          summary: "{{ $labels.workload }} has fewer ready pods than are ordered."
          action: The dashboard gives the pods' problem. Check the quota and the room on the nodes.

      - alert: TidebookAtMaxScale
        expr: sum by (workload) (increase(tidebook_capped_seconds_total{job="tidebook"}[15m])) > 600
        labels: {severity: warning, namespace: *namespace}
        annotations:
          summary: For over 10 of the last 15 minutes, {{ $labels.workload }} has needed more pods than max-scale.
          action: Try a higher max-scale in the dashboard's what-if, and raise it if the load is real.

      - alert: TidebookFrequentColdStarts
        expr: |
          sum by (workload) (increase(tidebook_cold_start_seconds_total{job="tidebook"}[1h])) > 300
          and sum by (workload) (increase(tidebook_cold_starts_total{job="tidebook"}[1h])) > 3
        labels: {severity: info, namespace: *namespace}
        annotations:
          summary: "{{ $labels.workload }} has spent over 5 minutes of the last hour in repeated cold starts."
          action: Tune it in the dashboard, or set min-scale to 1. For a pool, raise its size or its functions' idle timeout.

      - alert: TidebookSignalSilent
        expr: max by (workload, signal) (tidebook_signal_silent{job="tidebook"}) == 1
        for: 5m
        labels: {severity: warning, namespace: *namespace}
        annotations:
          summary: The signal {{ $labels.signal }} of {{ $labels.workload }} has no data, so it can neither wake it nor let it shrink.
          action: The dashboard gives the cause. Mend the source or the query, or give the signal a fallback.

      - alert: TidebookLoadUnknown
        expr: max by (workload) (tidebook_load_in_doubt{job="tidebook", cause!="silent_signal"}) == 1
        for: 10m
        labels: {severity: warning, namespace: *namespace}
        annotations:
          summary: The requests of {{ $labels.workload }} cannot be measured, so its count may be wrong.
          action: Open it in the dashboard. Check its metrics endpoint, its NetworkPolicies and any outside sender.

apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podautoscalers.tidebook.dev
spec:
  group: tidebook.dev
  scope: Namespaced
  names: {kind: PodAutoscaler, plural: podautoscalers, singular: podautoscaler, shortNames: [tpa]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Target, type: string, jsonPath: .spec.target.name}
        - {name: Accepted, type: string, jsonPath: '.status.conditions[?(@.type=="Accepted")].reason'}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Desired, type: integer, jsonPath: .status.desiredReplicas}
        - {name: Ready, type: integer, jsonPath: .status.readyReplicas}
        - {name: Mode, type: string, jsonPath: .status.mode}
        - {name: Reachable, type: string, jsonPath: '.status.conditions[?(@.type=="Reachable")].reason', priority: 1}
        - {name: Silent, type: string, jsonPath: '.status.conditions[?(@.type=="Silent")].status', priority: 1}
        - {name: Because, type: string, jsonPath: .status.reason, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: Scales a workload on its requests or on other signals, to and from zero.
          required: [spec]
          x-kubernetes-validations:
            - rule: "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')"
              message: its name must also be valid as a Service's
          properties:
            metadata: {type: object}
            spec:
              type: object
              required: [target]
              x-kubernetes-validations:
                - rule: has(self.port) == has(oldSelf.port)
                  message: port cannot be added or removed; delete this PodAutoscaler, which hands its workload back, and make another
                - rule: "!has(self.protocol) || (self.protocol == 'none') != has(self.port)"
                  message: protocol none takes no port, and any other protocol needs one
                - rule: "has(self.port) || !(has(self.hosts) || has(self.metrics) || has(self.service.name) || has(self.service.port))"
                  message: hosts, metrics and service need a port
              properties:
                target:
                  type: object
                  description: Anything with a scale subresource, in the same namespace.
                  required: [name]
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: it cannot be changed; make another PodAutoscaler}
                  properties:
                    apiVersion: {type: string, default: apps/v1, maxLength: 300, pattern: '^([a-z0-9][-a-z0-9.]*/)?v[a-z0-9]+$'}
                    kind: {type: string, default: Deployment, minLength: 1, maxLength: 63}
                    name: {type: string, minLength: 1, maxLength: 253}
                port: {type: integer, minimum: 1, maximum: 65535, description: "Where its pods serve HTTP. Without it, Tidebook writes only the count."}
                protocol:
                  type: string
                  description: http, or h2c for gRPC. If left out, it is told from the container port's name, or is none with no port.
                  enum: [none, http, h2c, grpc, https, tls, tcp]
                service:
                  type: object
                  description: The Service that Tidebook keeps in front of the workload.
                  default: {}
                  x-kubernetes-validations:
                    - rule: "has(self.name) == has(oldSelf.name) && (!has(self.name) || self.name == oldSelf.name)"
                      message: its name cannot be changed; make another PodAutoscaler
                  properties:
                    name: {type: string, maxLength: 63, pattern: '^[a-z]([-a-z0-9]*[a-z0-9])?$', description: The resource's own name if left out.}
                    port: {type: integer, minimum: 1, maximum: 65535, description: "If left out, an existing Service keeps its own, and a new one gets 80."}
                hosts:
                  type: array
                  description: Host names by which callers reach it, beside the Service's own. The first label may be *.
                  maxItems: 100
                  items: {type: string, maxLength: 253, pattern: '^(\*\.)?[a-z0-9][-a-z0-9]*(\.[a-z0-9][-a-z0-9]*)+$'}
                  x-kubernetes-validations:
                    - rule: "self.all(host, !host.endsWith('.svc') && !host.contains('.svc.'))"
                      message: a Service's own names cannot be listed
                    - rule: "self.all(host, !host.startsWith('*') || !host.matches('[.][0-9]+$'))"
                      message: a wildcard cannot cover IP addresses
                metrics:
                  type: object
                  description: How its pods tell their load. Without it, all traffic stays on the gateway, which counts it.
                  properties:
                    format: {type: string, enum: [prometheus, knative, external], default: prometheus}
                    port: {type: integer, minimum: 1, maximum: 65535}
                    path: {type: string, default: /metrics, maxLength: 1000, pattern: '^/[!-~]*$'}
                    concurrency: {type: array, maxItems: 16, items: {type: string, maxLength: 1000}}
                    requests: {type: array, maxItems: 16, items: {type: string, maxLength: 1000}}
                # Unknown keys of a signal or a schedule are kept, so that Tidebook can refuse them by name. Otherwise
                # any client that does not ask for strict validation would have them dropped without a word.
                signals:
                  type: object
                  description: Signals by their names. Each asks for a count, and the highest wins.
                  maxProperties: 8
                  additionalProperties:
                    type: object
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      target: {x-kubernetes-preserve-unknown-fields: true, description: "What one pod should carry, such as 0.8, 500m or 70%."}
                      period: {type: string, maxLength: 64, description: "How often it is read, such as 15s."}
                      fallback: {type: integer, description: The count that it asks for once it has long been silent.}
                      unit: {type: string, maxLength: 40, description: Your word for what is counted.}
                      series: {x-kubernetes-preserve-unknown-fields: true, description: "One or more series on the pods' Prometheus page."}
                      path: {type: string, maxLength: 4000, description: The path of that page.}
                      port: {type: integer, description: The port of that page.}
                      resource: {type: string, maxLength: 64, description: cpu or memory.}
                      container: {type: string, maxLength: 63, description: The one container whose use counts.}
                      source: {type: string, maxLength: 63, description: "One of the operator's sources."}
                      query: {type: string, maxLength: 4000, description: A Prometheus query that gives one value.}
                      empty-is-zero: {type: boolean, description: Whether an empty result of the query means 0.}
                      group: {type: string, maxLength: 4000, description: The Kafka consumer group whose lag is read.}
                      topics: {x-kubernetes-preserve-unknown-fields: true, description: One or more topics of that group.}
                      offset-reset: {type: string, maxLength: 64, description: "earliest or latest, as its consumers have it."}
                      metric: {type: string, maxLength: 4000, description: A metric of the external or the custom metrics API.}
                      of: {type: string, maxLength: 600, description: "external, pods or RESOURCE/NAME."}
                      selector: {type: string, maxLength: 4000, description: "Selects by the metric's labels, such as queue=mail."}
                      per-pod: {type: boolean, description: "Whether the value is for one pod, as a latency is."}
                      activation: {x-kubernetes-preserve-unknown-fields: true, description: "With the policy hpa, only a value above this keeps it awake."}
                      sent: {type: boolean, description: Whether others send its samples.}
                schedules:
                  type: array
                  description: Weekly minimums.
                  maxItems: 16
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      replicas: {type: integer}
                      days: {x-kubernetes-preserve-unknown-fields: true, description: "Such as Mon-Fri. Every day if left out."}
                      hours: {type: string, maxLength: 64, description: "Such as 08:00-18:00."}
                      zone: {type: string, maxLength: 64, description: Such as Europe/Berlin.}
                settings:
                  type: object
                  description: Settings by their names, such as target or window.
                  maxProperties: 64
                  # Unknown names are kept, for setting-names.yaml to refuse. A value may also be given as text.
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    policy: {type: string, minLength: 1, maxLength: 256}
                    metric: {type: string, enum: [concurrency, rps]}
                    metric-aggregation-algorithm: {type: string, enum: [linear, weighted-exponential, weightedExponential, ""]}
                    scale-up-select: &select {type: string, enum: [max, min, disabled]}
                    scale-down-select: *select
                    scale-up-policies: &policies
                      type: string
                      maxLength: 256
                      pattern: '^( *[0-9]+ ?%? ?/ ?([0-9.]+(ns|us|µs|μs|ms|s|m|h))+ *(,|$))+$'
                    scale-down-policies: *policies

                    # Numbers. A schema has no type for "a number or text", so the bounds apply to one and the pattern to the other.
                    max-scale-up-rate: &rate
                      <<: &number
                        x-kubernetes-preserve-unknown-fields: true
                        pattern: '^[-+]?[0-9_]*[.]?[0-9_]*[0-9][.]?([eE][-+]?[0-9_]+)?$'
                      minimum: 1
                      exclusiveMinimum: true
                    max-scale-down-rate: *rate
                    target: &target {<<: *number, minimum: 0, exclusiveMinimum: true}
                    requests-per-second-target-default: *target
                    container-concurrency-target-default: *target
                    container-concurrency-target-percentage: {<<: *number, minimum: 0, exclusiveMinimum: true, maximum: 100}
                    target-utilization-percentage: &percentage {<<: *number, minimum: 1, maximum: 100}
                    panic-window-percentage: *percentage
                    panic-threshold-percentage: {<<: *number, minimum: 110, maximum: 1000}
                    target-burst-capacity: {<<: *number, minimum: -1}
                    activator-capacity: {<<: *number, minimum: 1}
                    scale-up-tolerance: &tolerance {<<: *number, minimum: 0}
                    scale-down-tolerance: *tolerance

                    # Whole numbers.
                    min-scale: &count {x-kubernetes-int-or-string: true, pattern: '^[-+]?[0-9]+$', minimum: 0, maximum: 2147483647}
                    max-scale: *count
                    max-scale-limit: *count
                    initial-scale: *count
                    container-concurrency: *count
                    activation-scale: {<<: *count, minimum: 2}
                    queue-depth: {<<: *count, minimum: 1, maximum: 1000000}

                    # Durations. Only 0 needs no unit.
                    window: &window
                      <<: &duration
                        x-kubernetes-int-or-string: true
                        maxLength: 256
                        pattern: '^[-+]?(0|([0-9.]+(ns|us|µs|μs|ms|s|m|h))+)$'
                      x-kubernetes-validations:
                        - rule: duration(string(self)) >= duration('6s') && duration(string(self)) <= duration('1h')
                          message: must be a duration with a unit, from 6s to 1h
                    stable-window: *window
                    scale-down-delay: &delay
                      <<: *duration
                      x-kubernetes-validations:
                        - rule: duration(string(self)) >= duration('0s') && duration(string(self)) <= duration('1h')
                          message: must be a duration with a unit, up to 1h
                    scale-up-delay: *delay
                    scale-to-zero-pod-retention-period: *delay
                    sync-period:
                      <<: *duration
                      x-kubernetes-validations:
                        - rule: duration(string(self)) >= duration('1s') && duration(string(self)) <= duration('1h')
                          message: must be a duration with a unit, from 1s to 1h
                    stale-after:
                      <<: *duration
                      x-kubernetes-validations:
                        - rule: duration(string(self)) >= duration('2s') && duration(string(self)) <= duration('1h')
                          message: must be a duration with a unit, from 2s to 1h
                    cold-start-cost:
                      <<: *duration
                      x-kubernetes-validations:
                        - rule: duration(string(self)) >= duration('1s') && duration(string(self)) <= duration('24h')
                          message: must be a duration with a unit, from 1s to 24h
                    overload-budget:
                      type: string
                      maxLength: 32
                      x-kubernetes-validations:
                        - rule: self.matches('^(0|0?[.][1-9][0-9]*|([1-9]|[1-4][0-9])([.][0-9]+)?|50([.]0+)?) ?%$')
                          message: must be from 0.1% to 50%, with its sign, or 0% for none
                    queue-timeout: &wait
                      <<: *duration
                      x-kubernetes-validations:
                        - rule: duration(string(self)) > duration('0s')
                          message: must be a duration with a unit, such as 90s, above 0
                    progress-deadline: *wait
                    scale-to-zero-grace-period: *wait
                    drain-timeout: &timeout
                      <<: *duration
                      x-kubernetes-validations:
                        - rule: duration(string(self)) >= duration('0s')
                          message: must be a duration with a unit, such as 90s, or 0
                    response-start-timeout: *timeout
                    response-idle-timeout: *timeout
                    request-timeout: *timeout
                    cooldown-period: *timeout

                    # Switches.
                    enable-scale-to-zero: &switch
                      x-kubernetes-preserve-unknown-fields: true
                      pattern: '^(true|false|True|False|TRUE|FALSE|[tfTF01])$'
                      minimum: 0
                      maximum: 1
                      multipleOf: 1
                    allow-zero-initial-scale: *switch
                    allow-for-start-time: *switch
                    trust-idle-gateway: *switch
                    carry-missing-seconds: *switch
                    use-partial-scrapes: *switch
                    raise-on-every-sample: *switch
                    size-jumps-from-latest: *switch
                    apply-settings-at-once: *switch
                    wake-at-once: *switch
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                phase: {type: string}
                desiredReplicas: {type: integer}
                readyReplicas: {type: integer}
                mode: {type: string}
                reason: {type: string}
                hosts: {type: array, items: {type: string}, description: Those of spec.hosts that it has been given. No other resource can take them.}
                lastAccepted: {type: string, description: "The signals, schedules and settings that stay in force after a bad edit, as JSON."}
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}

# Refuses a PodAutoscaler with a mistyped setting. A schema can only drop an unknown name, and leaves it to the client
# whether that is an error. With Helm 3, `max-scael: 3` would then mean no maximum.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: settings.tidebook.dev
spec:
  # The defaults are written out. Otherwise `helm install` finds a conflict where kubectl has applied this before.
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [tidebook.dev]
        apiVersions: ["*"]
        resources: [podautoscalers]
        operations: [CREATE, UPDATE]
        scope: "*"
  variables:
    - name: known
      expression: >-
        [
        'activation-scale', 'activator-capacity', 'allow-for-start-time', 'allow-zero-initial-scale',
        'apply-settings-at-once', 'carry-missing-seconds', 'cold-start-cost', 'container-concurrency',
        'container-concurrency-target-default', 'container-concurrency-target-percentage', 'cooldown-period',
        'drain-timeout', 'enable-scale-to-zero', 'initial-scale', 'max-scale', 'max-scale-down-rate',
        'max-scale-limit', 'max-scale-up-rate', 'metric', 'metric-aggregation-algorithm', 'min-scale',
        'overload-budget',
        'panic-threshold-percentage', 'panic-window-percentage', 'policy', 'progress-deadline', 'queue-depth',
        'queue-timeout', 'raise-on-every-sample', 'request-timeout', 'requests-per-second-target-default',
        'response-idle-timeout', 'response-start-timeout', 'scale-down-delay', 'scale-down-policies',
        'scale-down-select', 'scale-down-tolerance', 'scale-to-zero-grace-period',
        'scale-to-zero-pod-retention-period', 'scale-up-delay', 'scale-up-policies', 'scale-up-select',
        'scale-up-tolerance', 'size-jumps-from-latest', 'stable-window', 'stale-after', 'sync-period', 'target',
        'target-burst-capacity', 'target-utilization-percentage', 'trust-idle-gateway', 'use-partial-scrapes',
        'wake-at-once', 'window'
        ]
    # A resource that already has a bad name must still take an override, and lose its finalizer.
    - name: before
      expression: "oldObject == null ? {} : oldObject.spec.?settings.orValue({})"
    - name: unknown
      expression: object.spec.?settings.orValue({}).filter(name, !(name in variables.known || name in variables.before))
  validations:
    - expression: size(variables.unknown) == 0
      messageExpression: >-
        'spec.settings has ' + variables.unknown[0] + ', which is not a setting. `kubectl explain tpa.spec.settings` lists them.'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: settings.tidebook.dev
spec:
  policyName: settings.tidebook.dev
  validationActions: [Deny]

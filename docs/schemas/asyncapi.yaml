asyncapi: 3.0.0
info:
  title: Tidebook
  version: '1'
  description: Tidebook's topics on Apache Kafka.
defaultContentType: application/json
channels:
  scrapes:
    address: tidebook.scrapes
    messages:
      scrapes:
        payload:
          description: Load, and the values of signals. One sample, or an array of
            them.
          anyOf:
          - type: array
            items:
              $ref: '#/components/schemas/Sample'
          - $ref: '#/components/schemas/Sample'
  probes:
    address: tidebook.probes
    messages:
      probes:
        payload:
          description: Pod readiness, scrape health and probe answers. One report,
            or an array of them.
          anyOf:
          - type: array
            items:
              anyOf:
              - $ref: '#/components/schemas/PodsReport'
              - $ref: '#/components/schemas/ScrapeReport'
              - $ref: '#/components/schemas/ProbeReport'
              - $ref: '#/components/schemas/PoolReport'
              - $ref: '#/components/schemas/PoolPodReport'
              - $ref: '#/components/schemas/PoolResync'
              - $ref: '#/components/schemas/Usage'
              - $ref: '#/components/schemas/HpaReport'
              - $ref: '#/components/schemas/Sample'
          - anyOf:
            - $ref: '#/components/schemas/PodsReport'
            - $ref: '#/components/schemas/ScrapeReport'
            - $ref: '#/components/schemas/ProbeReport'
            - $ref: '#/components/schemas/PoolReport'
            - $ref: '#/components/schemas/PoolPodReport'
            - $ref: '#/components/schemas/PoolResync'
            - $ref: '#/components/schemas/Usage'
            - $ref: '#/components/schemas/HpaReport'
            - $ref: '#/components/schemas/Sample'
  control:
    address: tidebook.control
    messages:
      control:
        payload:
          description: Declarations, removals, command results and the decider's digests.
            One message, or an array of them.
          anyOf:
          - type: array
            items:
              anyOf:
              - $ref: '#/components/schemas/Declaration'
              - $ref: '#/components/schemas/Removal'
              - $ref: '#/components/schemas/CommandResult'
              - $ref: '#/components/schemas/OverridesReport'
              - $ref: '#/components/schemas/Resync'
              - $ref: '#/components/schemas/Digest'
              - $ref: '#/components/schemas/PoolDeclaration'
              - $ref: '#/components/schemas/FunctionReport'
              - $ref: '#/components/schemas/Claim'
              - $ref: '#/components/schemas/Withdrawal'
          - anyOf:
            - $ref: '#/components/schemas/Declaration'
            - $ref: '#/components/schemas/Removal'
            - $ref: '#/components/schemas/CommandResult'
            - $ref: '#/components/schemas/OverridesReport'
            - $ref: '#/components/schemas/Resync'
            - $ref: '#/components/schemas/Digest'
            - $ref: '#/components/schemas/PoolDeclaration'
            - $ref: '#/components/schemas/FunctionReport'
            - $ref: '#/components/schemas/Claim'
            - $ref: '#/components/schemas/Withdrawal'
  commands:
    address: tidebook.commands
    messages:
      commands:
        payload:
          description: What the decider asks of executors and probers. The key is
            the workload.
          anyOf:
          - $ref: '#/components/schemas/Scale'
          - $ref: '#/components/schemas/Probe'
          - $ref: '#/components/schemas/Specialize'
          - $ref: '#/components/schemas/Dismiss'
  events:
    address: tidebook.events
    messages:
      events:
        payload:
          description: Every event of the log as a CloudEvent, in order for each workload.
            The key is the workload.
          allOf:
          - $ref: '#/components/schemas/CloudEvent'
          - oneOf:
            - properties:
                type:
                  const: dev.tidebook.Configured.v1
                data:
                  $ref: '#/components/schemas/Configured'
            - properties:
                type:
                  const: dev.tidebook.Removed.v1
                data:
                  $ref: '#/components/schemas/Removed'
            - properties:
                type:
                  const: dev.tidebook.Adopted.v1
                data:
                  $ref: '#/components/schemas/Adopted'
            - properties:
                type:
                  const: dev.tidebook.PodsChanged.v1
                data:
                  $ref: '#/components/schemas/PodsChanged'
            - properties:
                type:
                  const: dev.tidebook.TemplateChanged.v1
                data:
                  $ref: '#/components/schemas/TemplateChanged'
            - properties:
                type:
                  const: dev.tidebook.ScrapesChanged.v1
                data:
                  $ref: '#/components/schemas/ScrapesChanged'
            - properties:
                type:
                  const: dev.tidebook.GaugeJudged.v1
                data:
                  $ref: '#/components/schemas/GaugeJudged'
            - properties:
                type:
                  const: dev.tidebook.RequestsRefused.v1
                data:
                  $ref: '#/components/schemas/RequestsRefused'
            - properties:
                type:
                  const: dev.tidebook.SignalChanged.v1
                data:
                  $ref: '#/components/schemas/SignalChanged'
            - properties:
                type:
                  const: dev.tidebook.LoadAssessed.v1
                data:
                  $ref: '#/components/schemas/LoadAssessed'
            - properties:
                type:
                  const: dev.tidebook.HoldChanged.v1
                data:
                  $ref: '#/components/schemas/HoldChanged'
            - properties:
                type:
                  const: dev.tidebook.PhaseChanged.v1
                data:
                  $ref: '#/components/schemas/PhaseChanged'
            - properties:
                type:
                  const: dev.tidebook.Initialized.v1
                data:
                  $ref: '#/components/schemas/Initialized'
            - properties:
                type:
                  const: dev.tidebook.Overridden.v1
                data:
                  $ref: '#/components/schemas/Overridden'
            - properties:
                type:
                  const: dev.tidebook.OverrideEnded.v1
                data:
                  $ref: '#/components/schemas/OverrideEnded'
            - properties:
                type:
                  const: dev.tidebook.MinimumChanged.v1
                data:
                  $ref: '#/components/schemas/MinimumChanged'
            - properties:
                type:
                  const: dev.tidebook.Drifted.v1
                data:
                  $ref: '#/components/schemas/Drifted'
            - properties:
                type:
                  const: dev.tidebook.ScaleDecided.v1
                data:
                  $ref: '#/components/schemas/ScaleDecided'
            - properties:
                type:
                  const: dev.tidebook.RouteDecided.v1
                data:
                  $ref: '#/components/schemas/RouteDecided'
            - properties:
                type:
                  const: dev.tidebook.CommandIssued.v1
                data:
                  $ref: '#/components/schemas/CommandIssued'
            - properties:
                type:
                  const: dev.tidebook.CommandFinished.v1
                data:
                  $ref: '#/components/schemas/CommandFinished'
            - properties:
                type:
                  const: dev.tidebook.ProbeRequested.v1
                data:
                  $ref: '#/components/schemas/ProbeRequested'
            - properties:
                type:
                  const: dev.tidebook.ProbeAnswered.v1
                data:
                  $ref: '#/components/schemas/ProbeAnswered'
            - properties:
                type:
                  const: dev.tidebook.PoolConfigured.v1
                data:
                  $ref: '#/components/schemas/PoolConfigured'
            - properties:
                type:
                  const: dev.tidebook.PoolChanged.v1
                data:
                  $ref: '#/components/schemas/PoolChanged'
            - properties:
                type:
                  const: dev.tidebook.PoolResized.v1
                data:
                  $ref: '#/components/schemas/PoolResized'
            - properties:
                type:
                  const: dev.tidebook.FunctionConfigured.v1
                data:
                  $ref: '#/components/schemas/FunctionConfigured'
            - properties:
                type:
                  const: dev.tidebook.FunctionRemoved.v1
                data:
                  $ref: '#/components/schemas/FunctionRemoved'
            - properties:
                type:
                  const: dev.tidebook.ClaimMade.v1
                data:
                  $ref: '#/components/schemas/ClaimMade'
            - properties:
                type:
                  const: dev.tidebook.ClaimEnded.v1
                data:
                  $ref: '#/components/schemas/ClaimEnded'
            - properties:
                type:
                  const: dev.tidebook.PodClaimed.v1
                data:
                  $ref: '#/components/schemas/PodClaimed'
            - properties:
                type:
                  const: dev.tidebook.StartedDirectly.v1
                data:
                  $ref: '#/components/schemas/StartedDirectly'
            - properties:
                type:
                  const: dev.tidebook.LoadChanged.v1
                data:
                  $ref: '#/components/schemas/LoadChanged'
            - properties:
                type:
                  const: dev.tidebook.PodMoved.v1
                data:
                  $ref: '#/components/schemas/PodMoved'
            - properties:
                type:
                  const: dev.tidebook.PodTroubled.v1
                data:
                  $ref: '#/components/schemas/PodTroubled'
            - properties:
                type:
                  const: dev.tidebook.PodDismissed.v1
                data:
                  $ref: '#/components/schemas/PodDismissed'
            - properties:
                type:
                  const: dev.tidebook.HpaFound.v1
                data:
                  $ref: '#/components/schemas/HpaFound'
            - properties:
                type:
                  const: dev.tidebook.HpaScaled.v1
                data:
                  $ref: '#/components/schemas/HpaScaled'
            - properties:
                type:
                  const: dev.tidebook.HpaHeld.v1
                data:
                  $ref: '#/components/schemas/HpaHeld'
            - properties:
                type:
                  const: dev.tidebook.KedaChanged.v1
                data:
                  $ref: '#/components/schemas/KedaChanged'
            - properties:
                type:
                  const: dev.tidebook.Checkpointed.v1
                data:
                  $ref: '#/components/schemas/Checkpointed'
            - properties:
                type:
                  const: dev.tidebook.Faulted.v1
                data:
                  $ref: '#/components/schemas/Faulted'
  dead-letters:
    address: tidebook.dead-letters
    messages:
      dead-letters:
        contentType: application/octet-stream
        headers:
          type: object
          properties:
            tidebook-reason:
              type: string
            tidebook-detail:
              type: string
            tidebook-topic:
              type: string
            tidebook-partition:
              type: string
            tidebook-offset:
              type: string
operations:
  scrapes:
    action: receive
    channel:
      $ref: '#/channels/scrapes'
  probes:
    action: receive
    channel:
      $ref: '#/channels/probes'
  control:
    action: receive
    channel:
      $ref: '#/channels/control'
  commands:
    action: send
    channel:
      $ref: '#/channels/commands'
  events:
    action: send
    channel:
      $ref: '#/channels/events'
  dead-letters:
    action: send
    channel:
      $ref: '#/channels/dead-letters'
components:
  schemas:
    Sample:
      title: Sample
      description: 'Load, as one source measured it. Sources add up, and each (signal,
        source, at) counts once.


        It is a sample either of requests, or of one named `signal`. Of requests,
        the proxied part is what another source

        counts too; it is subtracted.'
      type: object
      properties:
        type:
          enum:
          - sample
        workload:
          description: namespace/name
          type: string
          maxLength: 317
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        source:
          type: string
          maxLength: 253
          minLength: 1
        concurrency:
          anyOf:
          - type: number
            minimum: 0
            maximum: 1000000000.0
          - type: 'null'
          default: null
        proxied_concurrency:
          anyOf:
          - type: number
            minimum: 0
            maximum: 1000000000.0
          - type: 'null'
          default: null
        rps:
          anyOf:
          - type: number
            minimum: 0
            maximum: 1000000000.0
          - type: 'null'
          default: null
        proxied_rps:
          anyOf:
          - type: number
            minimum: 0
            maximum: 1000000000.0
          - type: 'null'
          default: null
        gateway:
          type: boolean
          default: false
        queued:
          anyOf:
          - type: number
            minimum: 0
            maximum: 1000000000.0
          - type: 'null'
          default: null
        timed_out:
          type: integer
          minimum: 0
          maximum: 2147483647
          default: 0
        overflowed:
          type: integer
          minimum: 0
          maximum: 2147483647
          default: 0
        pods:
          anyOf:
          - type: integer
            minimum: 0
            maximum: 2147483647
          - type: 'null'
          default: null
        sampled:
          anyOf:
          - type: integer
            minimum: 0
            maximum: 2147483647
          - type: 'null'
          default: null
        partial:
          type: boolean
          default: false
        cold_starts:
          anyOf:
          - type: integer
            minimum: 0
            maximum: 2147483647
          - type: 'null'
          default: null
        signal:
          type: string
          maxLength: 63
          default: ''
        value:
          anyOf:
          - type: number
            minimum: 0
            maximum: 1000000000000000.0
          - type: 'null'
          default: null
        problem:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
          default: ''
        most_pods:
          anyOf:
          - type: integer
            minimum: 0
            maximum: 2147483647
          - type: 'null'
          default: null
        arrived:
          anyOf:
          - type: number
            minimum: 0
            maximum: 1000000000000000.0
          - type: 'null'
          default: null
      required:
      - workload
      - at
      - source
      additionalProperties: false
    PodsReport:
      title: PodsReport
      description: The workload as it is now, sent whenever that changes.
      type: object
      properties:
        type:
          enum:
          - pods
        workload:
          description: namespace/name
          type: string
          maxLength: 317
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        replicas:
          type: integer
          minimum: 0
          maximum: 2147483647
        ready:
          type: integer
          minimum: 0
          maximum: 2147483647
        problems:
          description: The cause, by pod name
          type: object
          propertyNames:
            maxLength: 1000
            pattern: ^[^\x00]*$
          additionalProperties:
            type: string
            maxLength: 1000
            pattern: ^[^\x00]*$
          maxProperties: 16
          default: {}
        uid:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
          default: ''
        fence:
          $ref: '#/components/schemas/Fence'
          default:
          - 0
          - 0
        mark:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
          default: ''
        route:
          enum:
          - missing
          - pending
          - ready
          default: ready
        proxying:
          type: boolean
          default: false
        established:
          type: boolean
          default: false
        template:
          anyOf:
          - $ref: '#/components/schemas/PodTemplate'
          - type: 'null'
          default: null
      required:
      - type
      - workload
      - at
      - replicas
      - ready
      additionalProperties: false
    Fence:
      title: Fence
      description: 'Orders the commands for one workload: the greater fence wins.'
      type: array
      minItems: 2
      maxItems: 2
      items:
      - type: integer
        minimum: 0
        maximum: 9007199254740992
      - type: integer
        minimum: 0
        maximum: 9007199254740992
    PodTemplate:
      title: PodTemplate
      description: What each pod requests, in cores, bytes and GPUs, and its labels.
        Only reports of cost use it.
      type: object
      properties:
        cpu:
          anyOf:
          - type: number
            minimum: 0
            maximum: 1000000000000000.0
          - type: 'null'
          default: null
        memory:
          anyOf:
          - type: number
            minimum: 0
            maximum: 1000000000000000.0
          - type: 'null'
          default: null
        gpu:
          anyOf:
          - type: number
            minimum: 0
            maximum: 1000000000000000.0
          - type: 'null'
          default: null
        labels:
          type: object
          propertyNames:
            maxLength: 1000
            pattern: ^[^\x00]*$
          additionalProperties:
            type: string
            maxLength: 1000
            pattern: ^[^\x00]*$
          maxProperties: 64
          default: {}
      required: []
      additionalProperties: false
    ScrapeReport:
      title: ScrapeReport
      description: How scraping goes, sent whenever that changes.
      type: object
      properties:
        type:
          enum:
          - scrapes
        workload:
          description: namespace/name
          type: string
          maxLength: 317
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        error:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
          default: ''
        problems:
          description: The cause, by pod name
          type: object
          propertyNames:
            maxLength: 1000
            pattern: ^[^\x00]*$
          additionalProperties:
            type: string
            maxLength: 1000
            pattern: ^[^\x00]*$
          maxProperties: 16
          default: {}
        route:
          enum:
          - direct
          - service
          default: direct
      required:
      - type
      - workload
      - at
      additionalProperties: false
    ProbeReport:
      title: ProbeReport
      description: The answer to the probe command of that version.
      type: object
      properties:
        type:
          enum:
          - probe
        workload:
          description: namespace/name
          type: string
          maxLength: 317
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        version:
          type: integer
          minimum: 0
          maximum: 9007199254740992
        ok:
          type: boolean
        detail:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
          default: ''
      required:
      - type
      - workload
      - at
      - version
      - ok
      additionalProperties: false
    PoolReport:
      title: PoolReport
      description: 'What keeps the pool filled: a Deployment, or the supervisor of
        local processes.'
      type: object
      properties:
        type:
          enum:
          - pool
        workload:
          type: string
          maxLength: 322
          pattern: ^pool:[a-z0-9-]+/[a-z0-9.-]+$
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        uid:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
        replicas:
          type: integer
          minimum: 0
          maximum: 2147483647
        fence:
          $ref: '#/components/schemas/Fence'
          default:
          - 0
          - 0
        problems:
          description: The cause, by pod name
          type: object
          propertyNames:
            maxLength: 1000
            pattern: ^[^\x00]*$
          additionalProperties:
            type: string
            maxLength: 1000
            pattern: ^[^\x00]*$
          maxProperties: 16
          default: {}
        mark:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
      required:
      - type
      - workload
      - at
      - uid
      - replicas
      additionalProperties: false
    PoolPodReport:
      title: PoolPodReport
      type: object
      properties:
        type:
          enum:
          - pool_pod
        workload:
          type: string
          maxLength: 322
          pattern: ^pool:[a-z0-9-]+/[a-z0-9.-]+$
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        pod:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
        view:
          anyOf:
          - $ref: '#/components/schemas/PodView'
          - type: 'null'
          default: null
        stopped_at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
      required:
      - type
      - workload
      - at
      - pod
      additionalProperties: false
    PodView:
      title: PodView
      description: A pool pod, as its platform has it.
      type: object
      properties:
        runtime:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
        ready:
          type: boolean
          default: false
        problem:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
          default: ''
        loads:
          type: array
          items:
            $ref: '#/components/schemas/CodeLoad'
          default: []
        retired:
          type: boolean
          default: false
        retired_for:
          enum:
          - ''
          - lease_expired
          - over_cap
          - request_timeout
          - stayed_unready
          default: ''
      required:
      - runtime
    CodeLoad:
      title: CodeLoad
      description: One function's code in one pod. It is written on the pod before
        any code is sent.
      type: object
      properties:
        function:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
        version:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
        claim:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
        state:
          enum:
          - failed
          - loading
          - ordered
          - serving
        load_s:
          type: number
          minimum: 0
          maximum: 10000000000.0
          default: 0.0
        failure:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
          default: ''
        said:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
          default: ''
        direct_at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
          default: 0.0
      required:
      - function
      - version
      - claim
      - state
    PoolResync:
      title: PoolResync
      description: All of the pool's pods and functions. Any that are not listed went
        while nobody watched.
      type: object
      properties:
        type:
          enum:
          - pool_roll_call
        workload:
          type: string
          maxLength: 322
          pattern: ^pool:[a-z0-9-]+/[a-z0-9.-]+$
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        pods:
          type: array
          items:
            type: string
            maxLength: 1000
            pattern: ^[^\x00]*$
        functions:
          type: array
          items:
            type: string
            maxLength: 1000
            pattern: ^[^\x00]*$
      required:
      - type
      - workload
      - at
      - pods
      - functions
      additionalProperties: false
    Usage:
      title: Usage
      type: object
      properties:
        type:
          enum:
          - usage
        workload:
          type: string
          maxLength: 322
          pattern: ^pool:[a-z0-9-]+/[a-z0-9.-]+$
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        source:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
        pods:
          type: object
          propertyNames:
            maxLength: 1000
            pattern: ^[^\x00]*$
          additionalProperties:
            $ref: '#/components/schemas/Use'
      required:
      - type
      - workload
      - at
      - source
      - pods
      additionalProperties: false
    Use:
      title: Use
      description: What one pool leader knows of the requests in one pod.
      type: object
      properties:
        held:
          type: integer
          minimum: 0
          maximum: 2147483647
          default: 0
        busy_until:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
          default: 0.0
        last_used:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
          default: 0.0
        closed:
          type: boolean
          default: false
      required: []
    HpaReport:
      title: HpaReport
      description: An HPA as it is now, sent whenever that changes. The controller
        writes a status only if it differs.
      type: object
      properties:
        type:
          enum:
          - hpa
        workload:
          description: namespace/name
          type: string
          maxLength: 317
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        uid:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
          default: ''
        status:
          anyOf:
          - $ref: '#/components/schemas/HpaStatus'
          - type: 'null'
          default: null
        keda:
          anyOf:
          - $ref: '#/components/schemas/KedaStatus'
          - type: 'null'
          default: null
        unwatched:
          type: boolean
          default: false
      required:
      - type
      - workload
      - at
      additionalProperties: false
    HpaStatus:
      title: HpaStatus
      type: object
      properties:
        current:
          type: integer
          minimum: 0
          maximum: 2147483647
        desired:
          type: integer
          minimum: 0
          maximum: 2147483647
        values:
          type: array
          items:
            anyOf:
            - type: number
              minimum: 0
              maximum: 1000000000000000.0
            - type: 'null'
          maxItems: 32
          default: []
        able:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
        active:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
          default: ''
        limited:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
          default: ''
        chosen:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
          default: ''
        problem:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
          default: ''
        scaled_at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
          default: 0.0
      required:
      - current
      - desired
      - able
      additionalProperties: false
    KedaStatus:
      title: KedaStatus
      type: object
      properties:
        state:
          enum:
          - active
          - cooldown
          - failing
          - idle
          - paused
        fallback:
          type: boolean
          default: false
        problem:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
          default: ''
        active_at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
          default: 0.0
      required:
      - state
      additionalProperties: false
    Declaration:
      title: Declaration
      description: The workload exists, with these settings.
      type: object
      properties:
        type:
          enum:
          - declare
        workload:
          type: string
          pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?/[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        settings:
          $ref: '#/components/schemas/Settings'
        load_from:
          enum:
          - external
          - gateway
          - none
          - pods
          default: pods
        executor:
          enum:
          - cluster
          - external
          - hpa
          - keda
          - local
          - shadow
          default: local
        logic:
          type: integer
          minimum: 0
          maximum: 2147483647
          default: 1
      required:
      - type
      - workload
      - at
      - settings
      additionalProperties: false
    Settings:
      title: Settings
      description: Durations are seconds. Build one with `setting_keys.parse`.
      type: object
      properties:
        policy:
          type: string
        departures:
          type: array
          items:
            type: string
        metric:
          enum:
          - concurrency
          - rps
        algorithm:
          enum:
          - linear
          - weighted-exponential
        total:
          type: number
          exclusiveMinimum: 0
        target:
          type: number
          exclusiveMinimum: 0
        target_burst_capacity:
          type: number
        panic_threshold:
          type: number
        max_scale_up_rate:
          type: number
          exclusiveMinimum: 0
        max_scale_down_rate:
          type: number
          exclusiveMinimum: 0
        stable_window:
          type: integer
          minimum: 1
          maximum: 3600
        panic_window:
          type: integer
          minimum: 1
          maximum: 3600
        scale_down_delay:
          type: number
          minimum: 0
          maximum: 10000000000.0
        activation_scale:
          type: integer
          minimum: 0
          maximum: 2147483647
        activator_capacity:
          type: number
          exclusiveMinimum: 0
        initial_scale:
          type: integer
          minimum: 0
          maximum: 2147483647
        min_scale:
          type: integer
          minimum: 0
          maximum: 2147483647
        max_scale:
          type: integer
          minimum: 0
          maximum: 2147483647
        enable_scale_to_zero:
          type: boolean
        grace_period:
          type: number
          minimum: 0
          maximum: 10000000000.0
        retention_period:
          type: number
          minimum: 0
          maximum: 10000000000.0
        progress_deadline:
          type: number
          minimum: 0
          maximum: 10000000000.0
        container_concurrency:
          type: integer
          minimum: 0
          maximum: 2147483647
        stale_after:
          type: number
          minimum: 0
          maximum: 10000000000.0
        queue_timeout:
          type: number
          minimum: 0
          maximum: 10000000000.0
        queue_depth:
          type: integer
          minimum: 0
          maximum: 2147483647
        drain_timeout:
          type: number
          minimum: 0
          maximum: 10000000000.0
        cold_start_cost:
          type: number
          minimum: 0
          maximum: 10000000000.0
          default: 120.0
        allow_for_start_time:
          type: boolean
          default: false
        response_start_timeout:
          type: number
          minimum: 0
          maximum: 10000000000.0
        response_idle_timeout:
          type: number
          minimum: 0
          maximum: 10000000000.0
        request_timeout:
          type: number
          minimum: 0
          maximum: 10000000000.0
        overload_budget:
          type: number
          exclusiveMinimum: 0
          maximum: 0.5
        trust_idle_gateway:
          type: boolean
        signals:
          type: array
          items:
            $ref: '#/components/schemas/Signal'
          maxItems: 32
        protocol:
          enum:
          - none
        hpa:
          $ref: '#/components/schemas/HpaSettings'
        reachable:
          type: boolean
          default: true
        given:
          type: object
          additionalProperties:
            type: string
          default: {}
      required:
      - policy
      - departures
      - metric
      - algorithm
      - total
      - target
      - target_burst_capacity
      - panic_threshold
      - max_scale_up_rate
      - max_scale_down_rate
      - stable_window
      - panic_window
      - scale_down_delay
      - activation_scale
      - activator_capacity
      - initial_scale
      - min_scale
      - max_scale
      - enable_scale_to_zero
      - grace_period
      - retention_period
      - progress_deadline
      - container_concurrency
      - stale_after
      - queue_timeout
      - queue_depth
      - drain_timeout
    Signal:
      title: Signal
      description: It goes into the log, so it names its source and holds no address
        or credential. See `signal_keys.add`.
      type: object
      properties:
        name:
          type: string
          pattern: ^[a-z]([-_a-z0-9]{0,61}[a-z0-9])?$
        kind:
          enum:
          - concurrency
          - cpu
          - external_metric
          - lag
          - memory
          - object_metric
          - pod_metric
          - query
          - requests
          - rps
          - sent
          - series
        target:
          type: number
          exclusiveMinimum: 0
        percent:
          type: boolean
          default: false
        unit:
          type: string
          maxLength: 4000
          pattern: ^[^\x00]*$
          default: ''
        period:
          type: number
          minimum: 1
          maximum: 3600
          default: 1.0
        fallback:
          type: integer
          minimum: 0
          exclusiveMaximum: 2147483648
          default: 0
        from_settings:
          type: boolean
          default: false
        series:
          type: array
          items:
            type: string
            maxLength: 4000
            pattern: ^[^\x00]*$
          maxItems: 16
          default: []
        path:
          type: string
          maxLength: 4000
          pattern: ^[^\x00]*$
          default: /metrics
        port:
          type: integer
          minimum: 0
          maximum: 65535
          default: 0
        container:
          type: string
          maxLength: 4000
          pattern: ^[^\x00]*$
          default: ''
        source:
          type: string
          maxLength: 4000
          pattern: ^[^\x00]*$
          default: ''
        query:
          type: string
          maxLength: 4000
          pattern: ^[^\x00]*$
          default: ''
        empty_is_zero:
          type: boolean
          default: false
        group:
          type: string
          maxLength: 4000
          pattern: ^[^\x00]*$
          default: ''
        topics:
          type: array
          items:
            type: string
            maxLength: 4000
            pattern: ^[^\x00]*$
          maxItems: 16
          default: []
        offset_reset:
          enum:
          - earliest
          - latest
          default: earliest
        metric_name:
          type: string
          maxLength: 4000
          pattern: ^[^\x00]*$
          default: ''
        selector:
          type: string
          maxLength: 4000
          pattern: ^[^\x00]*$
          default: ''
        of:
          type: string
          maxLength: 4000
          pattern: ^[^\x00]*$
          default: ''
        per_pod:
          type: boolean
          default: false
        activation:
          type: number
          minimum: 0
          maximum: 1000000000000000.0
          default: 0.0
      required:
      - name
      - kind
      - target
    HpaSettings:
      title: HpaSettings
      type: object
      properties:
        up:
          $ref: '#/components/schemas/Direction'
        down:
          $ref: '#/components/schemas/Direction'
        has_behavior:
          type: boolean
        sync_period:
          type: number
          minimum: 1
          maximum: 3600
        cooldown:
          type: number
          minimum: 0
          maximum: 10000000000.0
      required:
      - up
      - down
      - has_behavior
      - sync_period
      - cooldown
    Direction:
      title: Direction
      description: How an HPA scales up, or down.
      type: object
      properties:
        delay:
          type: number
          minimum: 0
          maximum: 10000000000.0
        tolerance:
          type: number
        limits:
          type: array
          items:
            $ref: '#/components/schemas/RateLimit'
          maxItems: 16
          minItems: 1
        select:
          enum:
          - disabled
          - max
          - min
      required:
      - delay
      - tolerance
      - limits
      - select
    RateLimit:
      title: RateLimit
      description: 'One of an HPA''s scaling policies: the count changes by at most
        so many pods, or percent, in each period.'
      type: object
      properties:
        amount:
          type: integer
          minimum: 0
          maximum: 2147483647
        percent:
          type: boolean
        period:
          type: number
          minimum: 0
          maximum: 10000000000.0
      required:
      - amount
      - percent
      - period
    Removal:
      title: Removal
      description: The workload is no longer Tidebook's to scale.
      type: object
      properties:
        type:
          enum:
          - remove
        workload:
          description: namespace/name
          type: string
          maxLength: 317
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
      required:
      - type
      - workload
      - at
      additionalProperties: false
    CommandResult:
      title: CommandResult
      description: What an executor made of the scale command with that fence.
      type: object
      properties:
        type:
          enum:
          - result
        workload:
          description: namespace/name
          type: string
          maxLength: 317
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        fence:
          $ref: '#/components/schemas/Fence'
        outcome:
          enum:
          - applied
          - failed
          - stale
        detail:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
          default: ''
        found:
          $ref: '#/components/schemas/Fence'
          default:
          - 0
          - 0
        replicas:
          type: integer
          minimum: 0
          maximum: 2147483647
          default: 0
      required:
      - type
      - workload
      - at
      - fence
      - outcome
      additionalProperties: false
    OverridesReport:
      title: OverridesReport
      description: The workload's overrides. Schedules come worked out, as a later
        time zone table must not change a replay.
      type: object
      properties:
        type:
          enum:
          - overrides
        workload:
          description: namespace/name
          type: string
          maxLength: 317
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        overrides:
          type: array
          items:
            $ref: '#/components/schemas/Override'
          maxItems: 32
          default: []
        minimum:
          type: integer
          minimum: 0
          maximum: 2147483647
          default: 0
        minimum_until:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
          default: 0.0
      required:
      - type
      - workload
      - at
      additionalProperties: false
    Override:
      title: Override
      type: object
      properties:
        action:
          enum:
          - pause
          - pin
          - resume
          - schedule
          - unschedule
        who:
          type: string
          maxLength: 500
          minLength: 1
          pattern: ^[^\x00]*$
        why:
          type: string
          maxLength: 500
          minLength: 1
          pattern: ^[^\x00]*$
        at:
          type: number
          minimum: 0
          maximum: 100000000000.0
          default: 0.0
        until:
          type: number
          minimum: 0
          maximum: 100000000000.0
          default: 0.0
        replicas:
          type: integer
          minimum: 0
          maximum: 2147483647
          default: 0
        weekly:
          anyOf:
          - $ref: '#/components/schemas/Weekly'
          - type: 'null'
          default: null
      required:
      - action
      - who
      - why
    Weekly:
      title: Weekly
      type: object
      properties:
        days:
          type: array
          items:
            type: integer
            minimum: 0
            maximum: 6
          maxItems: 7
          minItems: 1
        start_minute:
          type: integer
          minimum: 0
          maximum: 1440
        end_minute:
          type: integer
          minimum: 0
          maximum: 1440
        zone:
          type: string
          maxLength: 500
          minLength: 1
          pattern: ^[^\x00]*$
      required:
      - days
      - start_minute
      - end_minute
      - zone
    Resync:
      title: Resync
      description: Every workload that the cluster has in one partition. Any others
        were deleted while nobody watched.
      type: object
      properties:
        type:
          enum:
          - roll_call
        workload:
          type: string
          default: ''
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        partition:
          type: integer
          minimum: 0
          maximum: 2147483647
        out_of:
          type: integer
          minimum: 0
          maximum: 2147483647
        present:
          type: array
          items:
            type: string
      required:
      - type
      - at
      - partition
      - out_of
      - present
      additionalProperties: false
    Digest:
      title: Digest
      description: 'From the decider to the watcher: a hash of the declarations, pods
        and overrides that it has of one partition.'
      type: object
      properties:
        type:
          enum:
          - digest
        workload:
          type: string
          default: ''
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        partition:
          type: integer
          minimum: 0
          maximum: 2147483647
        digest:
          type: integer
          minimum: 0
          exclusiveMaximum: 4503599627370496
      required:
      - type
      - at
      - partition
      - digest
      additionalProperties: false
    PoolDeclaration:
      title: PoolDeclaration
      type: object
      properties:
        type:
          enum:
          - declare_pool
        workload:
          type: string
          maxLength: 322
          pattern: ^pool:[a-z0-9-]+/[a-z0-9.-]+$
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        settings:
          $ref: '#/components/schemas/PoolSettings'
        executor:
          enum:
          - cluster
          - local
        logic:
          type: integer
          minimum: 0
          maximum: 2147483647
          default: 1
      required:
      - type
      - workload
      - at
      - settings
      - executor
      additionalProperties: false
    PoolSettings:
      title: PoolSettings
      type: object
      properties:
        runtime:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
        min_size:
          type: integer
          minimum: 0
          maximum: 2147483647
        max_size:
          type: integer
          minimum: 0
          maximum: 2147483647
        size_window:
          type: number
          minimum: 0
          maximum: 10000000000.0
          default: 300.0
        shared:
          type: boolean
          default: false
        exclusive:
          type: boolean
          default: false
        keep_failed:
          type: number
          minimum: 0
          maximum: 10000000000.0
          default: 300.0
        drain_timeout:
          type: number
          minimum: 0
          maximum: 10000000000.0
          default: 300.0
      required:
      - runtime
      - min_size
      - max_size
    FunctionReport:
      title: FunctionReport
      type: object
      properties:
        type:
          enum:
          - function
        workload:
          type: string
          maxLength: 322
          pattern: ^pool:[a-z0-9-]+/[a-z0-9.-]+$
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        name:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
        function:
          anyOf:
          - $ref: '#/components/schemas/Function'
          - type: 'null'
          default: null
      required:
      - type
      - workload
      - at
      - name
      additionalProperties: false
    Function:
      title: Function
      type: object
      properties:
        name:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
        version:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
        requests_per_pod:
          type: integer
          minimum: 1
          maximum: 2147483647
          default: 1
        max_pods:
          type: integer
          minimum: 1
          maximum: 2147483647
          default: 500
        once_only:
          type: boolean
          default: false
        retain_pods:
          type: integer
          minimum: 0
          maximum: 2147483647
          default: 0
        idle_timeout:
          type: number
          minimum: 0
          maximum: 10000000000.0
          default: 120.0
        timeout:
          type: number
          minimum: 0
          maximum: 10000000000.0
          default: 60.0
        start_timeout:
          type: number
          minimum: 0
          maximum: 10000000000.0
          default: 130.0
        streaming:
          type: boolean
      required:
      - name
      - version
    Claim:
      title: Claim
      description: A function needs one more pod. It is repeated for as long as that
        is so.
      type: object
      properties:
        type:
          enum:
          - claim
        workload:
          type: string
          maxLength: 322
          pattern: ^pool:[a-z0-9-]+/[a-z0-9.-]+$
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        claim:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
        function:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
        version:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
        asked_at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        until:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
      required:
      - type
      - workload
      - at
      - claim
      - function
      - version
      - asked_at
      - until
      additionalProperties: false
    Withdrawal:
      title: Withdrawal
      type: object
      properties:
        type:
          enum:
          - withdraw
        workload:
          type: string
          maxLength: 322
          pattern: ^pool:[a-z0-9-]+/[a-z0-9.-]+$
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        claim:
          type: string
          maxLength: 1000
          pattern: ^[^\x00]*$
        until:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        reason:
          enum:
          - left
          - not_needed
          - started_directly
          - timed_out
      required:
      - type
      - workload
      - at
      - claim
      - until
      - reason
      additionalProperties: false
    Scale:
      title: Scale
      description: The whole wanted state of a workload, so only the newest one matters.
      type: object
      properties:
        type:
          enum:
          - scale
        workload:
          type: string
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        uid:
          type: string
        fence:
          $ref: '#/components/schemas/Fence'
        replicas:
          type: integer
        at_least:
          type: boolean
        mark:
          type: string
        mode:
          enum:
          - None
          - Proxy
          - Serve
        activators:
          type: integer
        standing:
          anyOf:
          - $ref: '#/components/schemas/ShownStatus'
          - type: 'null'
          default: null
      required:
      - type
      - workload
      - at
      - uid
      - fence
      - replicas
      - at_least
      - mark
      - mode
      - activators
    ShownStatus:
      title: ShownStatus
      description: What a cluster shows in a workload's status.
      type: object
      properties:
        phase:
          $ref: '#/components/schemas/Phase'
        phase_reason:
          type: string
        initialized:
          type: boolean
        desired:
          type: integer
        scale_reason:
          type: string
        contested:
          type: boolean
        silent:
          type: array
          items:
            type: array
            minItems: 2
            maxItems: 2
            items:
            - type: string
            - type: string
      required:
      - phase
      - phase_reason
      - initialized
      - desired
      - scale_reason
      - contested
    Phase:
      title: Phase
      enum:
      - Activating
      - Active
      - Inactive
    Probe:
      title: Probe
      description: Find out whether the gateway is in the workload's path.
      type: object
      properties:
        type:
          enum:
          - probe
        workload:
          type: string
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        version:
          type: integer
      required:
      - type
      - workload
      - at
      - version
    Specialize:
      title: Specialize
      description: Load a function into one of the pool's pods, unless that pod has
        been given another function.
      type: object
      properties:
        type:
          enum:
          - specialize
        workload:
          type: string
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        version:
          type: integer
        pod:
          type: string
        load:
          $ref: '#/components/schemas/CodeLoad'
        until:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
      required:
      - type
      - workload
      - at
      - version
      - pod
      - load
      - until
    Dismiss:
      title: Dismiss
      type: object
      properties:
        type:
          enum:
          - dismiss
        workload:
          type: string
        at:
          description: Unix time, in seconds
          type: number
          minimum: 0
          maximum: 1000000000000000.0
        v:
          enum:
          - 1
          default: 1
        version:
          type: integer
        pod:
          type: string
        action:
          enum:
          - delete
          - retire
      required:
      - type
      - workload
      - at
      - version
      - pod
      - action
    CloudEvent:
      title: CloudEvent
      description: An event of the log, in the structured JSON mode of CloudEvents
        1.0.
      type: object
      properties:
        specversion:
          enum:
          - '1.0'
        id:
          type: string
        source:
          type: string
        type:
          type: string
        subject:
          type: string
        time:
          type: string
        sequence:
          type: string
        datacontenttype:
          enum:
          - application/json
        data: {}
      required:
      - specversion
      - id
      - source
      - type
      - subject
      - time
      - sequence
      - datacontenttype
      - data
    Configured:
      title: Configured
      type: object
      properties:
        settings:
          $ref: '#/components/schemas/Settings'
        load_from:
          enum:
          - external
          - gateway
          - none
          - pods
        executor:
          enum:
          - cluster
          - external
          - hpa
          - keda
          - local
          - shadow
        logic:
          type: integer
      required:
      - settings
      - load_from
      - executor
      - logic
    Removed:
      title: Removed
      type: object
      properties: {}
      required: []
    Adopted:
      title: Adopted
      description: The live count is taken as the starting point.
      type: object
      properties:
        reason:
          enum:
          - fence_ahead
          - first_seen
          - paused
          - recreated
          - woken_by_gateway
        replicas:
          type: integer
        uid:
          type: string
        epoch:
          type: integer
        mark:
          type: string
        held:
          type: boolean
      required:
      - reason
      - replicas
      - uid
      - epoch
      - mark
      - held
    PodsChanged:
      title: PodsChanged
      type: object
      properties:
        replicas:
          type: integer
        ready:
          type: integer
        problems:
          type: object
          additionalProperties:
            type: string
        route:
          enum:
          - missing
          - pending
          - ready
        proxying:
          type: boolean
      required:
      - replicas
      - ready
      - problems
      - route
      - proxying
    TemplateChanged:
      title: TemplateChanged
      description: What each pod requests from here on, in cores, bytes and GPUs,
        and its labels. Null where that is not known.
      type: object
      properties:
        cpu:
          anyOf:
          - type: number
          - type: 'null'
          default: null
        memory:
          anyOf:
          - type: number
          - type: 'null'
          default: null
        gpu:
          anyOf:
          - type: number
          - type: 'null'
          default: null
        labels:
          type: object
          additionalProperties:
            type: string
          default: {}
      required: []
    ScrapesChanged:
      title: ScrapesChanged
      type: object
      properties:
        error:
          type: string
        problems:
          type: object
          additionalProperties:
            type: string
        route:
          type: string
      required:
      - error
      - problems
      - route
    GaugeJudged:
      title: GaugeJudged
      description: 'The pods'' reading has stopped changing while no gateway has a
        request, or has begun to change again.


        It is `ignored` if the pods can have no other requests, and otherwise counts
        although it may be `stuck`.'
      type: object
      properties:
        verdict:
          enum:
          - ignored
          - sound
          - stuck
        reading:
          type: number
      required:
      - verdict
      - reading
    RequestsRefused:
      title: RequestsRefused
      type: object
      properties:
        timed_out:
          type: integer
        overflowed:
          type: integer
        ready:
          type: integer
        problems:
          type: object
          additionalProperties:
            type: string
      required:
      - timed_out
      - overflowed
      - ready
      - problems
    SignalChanged:
      title: SignalChanged
      description: A named signal has lost its data or has it again, or its problem
        is another.
      type: object
      properties:
        signal:
          type: string
        health:
          enum:
          - fallback
          - ok
          - partial
          - silent
        problem:
          type: string
      required:
      - signal
      - health
      - problem
    LoadAssessed:
      title: LoadAssessed
      description: The policy's count, its panic, its view of burst capacity or the
        deciding signal changed.
      type: object
      properties:
        desired:
          type: integer
        reason:
          type: string
        observed_stable:
          type: number
        observed_panic:
          type: number
        target:
          type: number
        ready:
          type: integer
        panic:
          type: boolean
        excess_burst:
          type: integer
        signal:
          type: string
        signals:
          type: array
          items:
            $ref: '#/components/schemas/SignalCount'
      required:
      - desired
      - reason
      - observed_stable
      - observed_panic
      - target
      - ready
      - panic
      - excess_burst
    SignalCount:
      title: SignalCount
      description: What one signal asks for. Null where it has no data.
      type: object
      properties:
        name:
          type: string
        value:
          anyOf:
          - type: number
          - type: 'null'
        target:
          type: number
        count:
          anyOf:
          - type: integer
          - type: 'null'
        reason:
          type: string
      required:
      - name
      - value
      - target
      - count
      - reason
    HoldChanged:
      title: HoldChanged
      description: While there is a hold, load cannot lower the count.
      type: object
      properties:
        hold:
          anyOf:
          - enum:
            - adopted
            - behind
            - new_pods
            - no_data
            - partial_data
            - silent_signal
            - silent_source
            - unread_signal
            - was_behind
          - type: 'null'
      required:
      - hold
    PhaseChanged:
      title: PhaseChanged
      type: object
      properties:
        phase:
          $ref: '#/components/schemas/Phase'
        reason:
          type: string
        problems:
          type: object
          additionalProperties:
            type: string
          default: {}
      required:
      - phase
      - reason
    Initialized:
      title: Initialized
      description: The initial scale was reached, and binds no longer.
      type: object
      properties: {}
      required: []
    Overridden:
      title: Overridden
      type: object
      properties:
        override:
          $ref: '#/components/schemas/Override'
      required:
      - override
    OverrideEnded:
      title: OverrideEnded
      description: A pin or pause expired, or was taken off the target by hand.
      type: object
      properties:
        action:
          type: string
      required:
      - action
    MinimumChanged:
      title: MinimumChanged
      description: A scheduled minimum began or ended.
      type: object
      properties:
        replicas:
          type: integer
        until:
          type: number
      required:
      - replicas
      - until
    Drifted:
      title: Drifted
      description: Something else changed the count, or took the fence off the target.
      type: object
      properties:
        found:
          type: integer
        ordered:
          type: integer
      required:
      - found
      - ordered
    ScaleDecided:
      title: ScaleDecided
      type: object
      properties:
        reason:
          type: string
        replicas:
          type: integer
        mode:
          enum:
          - None
          - Proxy
          - Serve
        activators:
          type: integer
        uid:
          type: string
        epoch:
          type: integer
        mark:
          type: string
        at_least:
          type: boolean
        standing:
          anyOf:
          - $ref: '#/components/schemas/ShownStatus'
          - type: 'null'
        shadow:
          type: boolean
        previous:
          type: integer
        signal:
          type: string
      required:
      - reason
      - replicas
      - mode
      - activators
      - uid
      - epoch
      - mark
      - at_least
      - standing
      - shadow
      - previous
    RouteDecided:
      title: RouteDecided
      type: object
      properties:
        reason:
          type: string
        replicas:
          type: integer
        mode:
          enum:
          - None
          - Proxy
          - Serve
        activators:
          type: integer
        uid:
          type: string
        epoch:
          type: integer
        mark:
          type: string
        at_least:
          type: boolean
        standing:
          anyOf:
          - $ref: '#/components/schemas/ShownStatus'
          - type: 'null'
        shadow:
          type: boolean
      required:
      - reason
      - replicas
      - mode
      - activators
      - uid
      - epoch
      - mark
      - at_least
      - standing
      - shadow
    CommandIssued:
      title: CommandIssued
      description: The last order is sent again.
      type: object
      properties:
        reason:
          type: string
        replicas:
          type: integer
        mode:
          enum:
          - None
          - Proxy
          - Serve
        activators:
          type: integer
        uid:
          type: string
        epoch:
          type: integer
        mark:
          type: string
        at_least:
          type: boolean
        standing:
          anyOf:
          - $ref: '#/components/schemas/ShownStatus'
          - type: 'null'
        shadow:
          type: boolean
      required:
      - reason
      - replicas
      - mode
      - activators
      - uid
      - epoch
      - mark
      - at_least
      - standing
      - shadow
    CommandFinished:
      title: CommandFinished
      type: object
      properties:
        fence:
          $ref: '#/components/schemas/Fence'
        outcome:
          type: string
        detail:
          type: string
      required:
      - fence
      - outcome
      - detail
    ProbeRequested:
      title: ProbeRequested
      type: object
      properties: {}
      required: []
    ProbeAnswered:
      title: ProbeAnswered
      type: object
      properties:
        ok:
          type: boolean
        detail:
          type: string
      required:
      - ok
      - detail
    PoolConfigured:
      title: PoolConfigured
      type: object
      properties:
        settings:
          $ref: '#/components/schemas/PoolSettings'
        executor:
          type: string
        logic:
          type: integer
      required:
      - settings
      - executor
      - logic
    PoolChanged:
      title: PoolChanged
      description: The pool's Deployment, or on one machine its supervisor, has a
        new count or new problems.
      type: object
      properties:
        replicas:
          type: integer
        problems:
          type: object
          additionalProperties:
            type: string
      required:
      - replicas
      - problems
    PoolResized:
      title: PoolResized
      description: Becomes a scale command.
      type: object
      properties:
        reason:
          enum:
          - adopted
          - claims
          - drift
          - max_size
          - min_size
          - new_runtime
          - unconfirmed
          - woken
        replicas:
          type: integer
        previous:
          type: integer
        claims:
          type: integer
        refill_s:
          type: number
        uid:
          type: string
        epoch:
          type: integer
        mark:
          type: string
          default: ''
      required:
      - reason
      - replicas
      - previous
      - claims
      - refill_s
      - uid
      - epoch
    FunctionConfigured:
      title: FunctionConfigured
      type: object
      properties:
        function:
          type: string
        settings:
          $ref: '#/components/schemas/Function'
      required:
      - function
      - settings
    FunctionRemoved:
      title: FunctionRemoved
      type: object
      properties:
        function:
          type: string
      required:
      - function
    ClaimMade:
      title: ClaimMade
      type: object
      properties:
        claim:
          type: string
        function:
          type: string
        version:
          type: string
        asked_at:
          type: number
        until:
          type: number
        warm:
          type: integer
      required:
      - claim
      - function
      - version
      - asked_at
      - until
      - warm
    ClaimEnded:
      title: ClaimEnded
      type: object
      properties:
        claim:
          type: string
        function:
          type: string
        outcome:
          enum:
          - expired
          - failed
          - left
          - not_needed
          - served
          - started_directly
          - timed_out
        pod:
          type: string
        asked_at:
          type: number
        warm:
          type: integer
        queued_s:
          type: number
        load_s:
          type: number
        problems:
          type: object
          additionalProperties:
            type: string
      required:
      - claim
      - function
      - outcome
      - pod
      - asked_at
      - warm
      - queued_s
      - load_s
      - problems
    PodClaimed:
      title: PodClaimed
      description: Becomes a command to specialise. From here on, a pod that is not
        shared can serve no other function.
      type: object
      properties:
        pod:
          type: string
        function:
          type: string
        version:
          type: string
        claim:
          type: string
        until:
          type: number
        again:
          type: boolean
      required:
      - pod
      - function
      - version
      - claim
      - until
      - again
    StartedDirectly:
      title: StartedDirectly
      description: No order came for a function with no pod, so the pool leader took
        a warm one. This is recorded afterwards.
      type: object
      properties:
        pod:
          type: string
        function:
          type: string
        started_at:
          type: number
      required:
      - pod
      - function
      - started_at
    LoadChanged:
      title: LoadChanged
      type: object
      properties:
        pod:
          type: string
        function:
          type: string
        version:
          type: string
        claim:
          type: string
        state:
          enum:
          - failed
          - loading
          - ordered
          - serving
        load_s:
          type: number
        failure:
          type: string
      required:
      - pod
      - function
      - version
      - claim
      - state
      - load_s
      - failure
    PodMoved:
      title: PodMoved
      type: object
      properties:
        pod:
          type: string
        phase:
          type: string
        stage:
          $ref: '#/components/schemas/Stage'
        reason:
          type: string
        function:
          type: string
        stopped_at:
          anyOf:
          - type: number
          - type: 'null'
          default: null
      required:
      - pod
      - phase
      - stage
      - reason
      - function
    Stage:
      title: Stage
      enum:
      - claimed
      - draining
      - gone
      - quarantined
      - serving
      - specializing
      - starting
      - warm
    PodTroubled:
      title: PodTroubled
      type: object
      properties:
        pod:
          type: string
        problem:
          type: string
      required:
      - pod
      - problem
    PodDismissed:
      title: PodDismissed
      description: 'Becomes a command: `retire` stops new requests to the pod, and
        `delete` removes it.'
      type: object
      properties:
        pod:
          type: string
        function:
          type: string
        action:
          enum:
          - delete
          - retire
        reason:
          type: string
        again:
          type: boolean
      required:
      - pod
      - function
      - action
      - reason
      - again
    HpaFound:
      title: HpaFound
      description: 'The count is known, but not how it came about: the record has
        just begun, or has missed a change.'
      type: object
      properties:
        reason:
          enum:
          - first_seen
          - missed
        replicas:
          type: integer
        uid:
          type: string
        scaled_at:
          type: number
      required:
      - reason
      - replicas
      - uid
      - scaled_at
    HpaScaled:
      title: HpaScaled
      description: The count has changed. Tidebook only saw it happen.
      type: object
      properties:
        previous:
          type: integer
        replicas:
          type: integer
        by:
          enum:
          - hpa
          - keda
          - other
        reason:
          type: string
        signal:
          type: string
        agreement:
          anyOf:
          - enum:
            - agrees
            - differs
            - too_early
          - type: 'null'
        scaled_at:
          type: number
      required:
      - previous
      - replicas
      - by
      - reason
      - signal
      - agreement
      - scaled_at
    HpaHeld:
      title: HpaHeld
      description: Something keeps the count from what the metrics ask for, or does
        so no longer.
      type: object
      properties:
        hold:
          anyOf:
          - type: string
          - type: 'null'
        wanted:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
        signal:
          type: string
          default: ''
        until:
          anyOf:
          - type: number
          - type: 'null'
          default: null
        problem:
          type: string
          default: ''
      required:
      - hold
    KedaChanged:
      title: KedaChanged
      type: object
      properties:
        state:
          enum:
          - active
          - cooldown
          - failing
          - idle
          - paused
        fallback:
          type: boolean
        problem:
          type: string
        until:
          anyOf:
          - type: number
          - type: 'null'
      required:
      - state
      - fallback
      - problem
      - until
    Checkpointed:
      title: Checkpointed
      description: Seals the state, and every input so far, into the chain.
      type: object
      properties:
        state_digest:
          type: string
        inputs_digest:
          type: string
      required:
      - state_digest
      - inputs_digest
    Faulted:
      title: Faulted
      description: The workload's state was dropped. It starts afresh with its next
        declaration.
      type: object
      properties:
        cause:
          type: string
      required:
      - cause

version: "2"

run:
  build-tags: [integration, faults, conformance]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports point one way: server -> coordinator -> store -> lease, and
    # server -> watch, server -> operation. Tests may import what they need.
    depguard:
      rules:
        rules-are-pure:
          files: ["**/internal/core/lease/*.go", "!$test"]
          deny:
            - { pkg: github.com/leasedhq/leased, desc: the rules import nothing of ours }
            - { pkg: go.mongodb.org, desc: the rules do no I/O }
            - { pkg: google.golang.org/grpc, desc: the rules do no I/O }
        client-is-light:
          files: ["**/client/*.go", "**/fencing/*.go", "**/internal/endpoints/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/leasedhq/leased/gen
            - github.com/leasedhq/leased/internal/endpoints
            - github.com/leasedhq/leased/internal/wire
          deny:
            - { pkg: github.com/leasedhq/leased, desc: "users' programs link only gen, endpoints and wire" }
            - { pkg: go.opentelemetry.io/otel/sdk, desc: the SDK is the application's choice }
        below-the-coordinator:
          files: ["**/internal/store/*.go", "**/internal/service/operation/*.go", "**/internal/service/watch/*.go", "!$test"]
          deny:
            - { pkg: github.com/leasedhq/leased/internal/service/coordinator, desc: the coordinator calls these packages }
        below-the-server:
          files: ["**/internal/**/*.go", "!**/internal/faults/**", "!$test"]
          deny:
            - { pkg: github.com/leasedhq/leased/server, desc: the server calls the internal packages }
        testbed-is-for-tests:
          files: ["!$test", "!**/internal/faults/**", "!**/sdk/conformance/**"]
          deny:
            - { pkg: github.com/leasedhq/leased/internal/testbed, desc: it is for tests only }
        exporters-are-the-programs-choice:
          files: ["!**/cmd/leased/*.go"]
          deny:
            - { pkg: go.opentelemetry.io/contrib/exporters/autoexport, desc: it brings dozens of modules }
  exclusions:
    generated: strict
    presets: [std-error-handling]
    paths: [node_modules]

formatters:
  enable: [gofmt]

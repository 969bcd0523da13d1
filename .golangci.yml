version: "2"

run:
  build-tags: [integration, faults, conformance]
  # Each checkout has a cache of its own, so a run in another need not stop this one.
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    # The core may name times and generators, but gets both from its caller.
    forbidigo:
      forbid:
        - { pattern: '^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$', msg: the core reads no clock }
        - { pattern: '^rand\.(N|Int.*|Uint.*|Float.*|Perm|Shuffle)$', msg: the core draws only from the generator that it is given }
        - { pattern: '^fmt\.Print', msg: the core does no I/O }
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports point one way: server -> service -> core and store, and only the programs and
    # server choose the store's implementation. Tests may import what they need.
    depguard:
      rules:
        core-is-pure:
          files: ["**/internal/core/**", "!$test"]
          list-mode: strict
          allow:
            - bytes$
            - cmp$
            - container/
            - errors$
            - fmt$
            - maps$
            - math$
            - math/rand/v2$
            - slices$
            - strconv$
            - strings$
            - time$
            - github.com/leasedhq/leased/internal/core
            - github.com/leasedhq/leased/internal/store$
        rules-stand-alone:
          files: ["**/internal/core/lease/*.go", "**/internal/core/batch/*.go", "!$test"]
          deny:
            - { pkg: github.com/leasedhq/leased, desc: the rules and the engine import nothing of ours }
        store-is-an-interface:
          files: ["**/internal/store/*.go", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/leasedhq/leased/internal/core/lease$
            - go.mongodb.org/mongo-driver/v2/bson$
        service-knows-only-the-interface:
          files: ["**/internal/service/**", "!**/internal/service/gateway/**", "!$test"]
          deny:
            - { pkg: github.com/leasedhq/leased/internal/store/mongodb, desc: server chooses the store }
            - { pkg: go.mongodb.org/mongo-driver/v2/mongo, desc: only the store and the gateway talk to MongoDB }
        service-is-apart-from-its-users:
          files: ["**/internal/service/**", "**/internal/store/**", "!**/gatewaytest/**", "!$test"]
          deny:
            - { pkg: github.com/leasedhq/leased/client, desc: the service does not call itself }
            - { pkg: github.com/leasedhq/leased/internal/cli, desc: leasectl is a user of the service }
            - { pkg: github.com/leasedhq/leased/internal/dev, desc: only leased dev starts a MongoDB }
        cli-is-a-client:
          files: ["**/internal/cli/**", "**/cmd/leasectl/*.go", "!$test"]
          deny:
            - { pkg: github.com/leasedhq/leased/internal/core, desc: leasectl goes through the API }
            - { pkg: github.com/leasedhq/leased/internal/store, desc: leasectl goes through the API }
            - { pkg: github.com/leasedhq/leased/internal/service/coordinator, desc: leasectl goes through the API }
        client-is-light:
          files: ["**/client/*.go", "**/fencing/*.go", "**/internal/{endpoints,period}/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/leasedhq/leased/gen
            - github.com/leasedhq/leased/internal/endpoints
            - github.com/leasedhq/leased/internal/period
            - github.com/leasedhq/leased/internal/wire
          deny:
            - { pkg: github.com/leasedhq/leased, desc: "users' programs link only gen, endpoints, period and wire" }
            - { pkg: go.opentelemetry.io/otel/sdk, desc: the SDK is the application's choice }
        below-the-coordinator:
          files: ["**/internal/store/**", "**/internal/service/{operation,watch,writer,access,telemetry}/*.go", "!$test"]
          deny:
            - { pkg: github.com/leasedhq/leased/internal/service/coordinator, desc: the coordinator calls these packages }
        below-the-server:
          files: ["**/internal/**/*.go", "!**/internal/testing/**", "!**/gatewaytest/**", "!$test"]
          deny:
            - { pkg: github.com/leasedhq/leased/server, desc: the server calls the internal packages }
        testing-is-for-tests:
          files: ["!$test", "!**/internal/testing/**", "!**/gatewaytest/**", "!**/sdk/conformance/**"]
          deny:
            - { pkg: github.com/leasedhq/leased/internal/testing, desc: it is for tests only }
        exporters-are-the-programs-choice:
          files: ["!**/cmd/leased/*.go"]
          deny:
            - { pkg: go.opentelemetry.io/contrib/exporters/autoexport, desc: it brings dozens of modules }
  exclusions:
    generated: strict
    presets: [std-error-handling]
    paths: [node_modules]
    rules:
      - { linters: [forbidigo], path-except: ^internal/core/ }

formatters:
  enable: [gofmt]

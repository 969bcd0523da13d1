# deploy/release runs this, and builds the other artefacts too.
version: 2
project_name: leased

builds:
  - &build
    id: leased
    main: ./cmd/leased
    binary: leased
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64]
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags:
      - -s -w
      - -X github.com/leasedhq/leased/internal/version.linkedVersion={{ .Version }}
      - -X github.com/leasedhq/leased/internal/version.linkedCommit={{ .Env.RELEASE_COMMIT }}
    mod_timestamp: "{{ .CommitTimestamp }}"
  - <<: *build
    id: leasectl
    main: ./cmd/leasectl
    binary: leasectl

archives:
  - formats: [tar.gz]
    wrap_in_directory: true
    files:
      - LICENSE
      - README.md
      - docs/**/*
      - deploy/**/*.yaml
      - proto/**/*.proto

snapshot:
  version_template: "{{ .Env.RELEASE_VERSION }}"

# One list covers all the artefacts, and nothing is uploaded.
checksum:
  disable: true
release:
  disable: true
changelog:
  disable: true

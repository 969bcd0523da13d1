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
    ldflags: ["-s -w -X main.version={{ .Version }}"]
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
      - deploy/**/*.yml
      - proto/**/*.proto

checksum:
  name_template: checksums.txt

# The archives are left in dist/; nothing is uploaded.
release:
  disable: true
changelog:
  disable: true

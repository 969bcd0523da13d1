version: v2
clean: true
plugins:
  - local: [go, tool, protoc-gen-go]
    out: gen
    opt: paths=source_relative
  - local: [go, tool, protoc-gen-go-grpc]
    out: gen
    opt: paths=source_relative
  - local: [go, tool, protoc-gen-openapiv2]
    out: internal/service/httpapi/openapi
    strategy: all
    opt:
      - generate_unbound_methods=true
      - allow_merge=true
      - merge_file_name=leased
      - openapi_naming_strategy=simple
      - openapi_configuration=internal/service/httpapi/openapi.yaml

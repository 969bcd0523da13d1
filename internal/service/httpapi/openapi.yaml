# What protoc-gen-openapiv2 cannot learn from proto/. `make generate` merges it into openapi/.
openapiOptions:
  file:
    - file: leased/v1/admin_service.proto
      option:
        info:
          title: leased
          version: v1
          description: >-
            Leases and fenced writes on MongoDB. An error is a google.rpc.Status whose first detail has its reason.
            Watch answers with one JSON object on each line. Requests from web pages are refused.
        securityDefinitions:
          security:
            bearer:
              type: TYPE_API_KEY
              in: IN_HEADER
              name: Authorization
              description: '"Bearer CREDENTIAL", if the service has an auth file and the caller no client certificate.'
        security:
          - securityRequirement:
              bearer: {}
          - {}

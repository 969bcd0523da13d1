version: v2
clean: true
inputs:
  - directory: ../..
plugins:
  - local: node_modules/.bin/protoc-gen-ts_proto
    out: src/gen
    strategy: all
    opt:
      - outputServices=grpc-js
      - forceLong=bigint
      - env=node
      - importSuffix=.js
      - esModuleInterop=true
      - outputJsonMethods=false
      - removeEnumPrefix=true
      - stringEnums=true
      - annotateFilesWithVersion=false

# A three-member replica set and two instances, for trying failover on one machine:
#
#   docker compose up --build --wait
#   leasectl --endpoints 127.0.0.1:7420,127.0.0.1:7430 acquire demo
#
# Nothing here has TLS or authentication, so every port is published on loopback only.
name: leased

x-mongo: &mongo
  image: mongo:8.0
  command: [mongod, --replSet, rs0, --bind_ip_all, --wiredTigerCacheSizeGB, "0.5"]
  environment:
    # The image sets this to 0, with which MongoDB 8 exits on Linux 6.19 to 7.0.13.
    GLIBC_TUNABLES: glibc.pthread.rseq=1
  restart: unless-stopped
  healthcheck:
    test: [CMD, mongosh, --quiet, --eval, "db.adminCommand({ping: 1})"]
    interval: 10s
    timeout: 10s
    start_period: 60s

x-leased: &leased
  build: .
  command: [serve, --listen, ":7420", --http-listen, ":7421", --gateway-listen, ":7422", --insecure, --allow-write, "*=*.*"]
  environment:
    LEASED_MONGO_URI: mongodb://mongo1:27017,mongo2:27017,mongo3:27017/?replicaSet=rs0
    # The published ports, for programs on the host.
    LEASED_GATEWAY_ADVERTISE: 127.0.0.1:7422,127.0.0.1:7432
  depends_on:
    initiate: {condition: service_completed_successfully}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  healthcheck:
    # The image has no shell or curl. This call goes through the instance to MongoDB.
    test: [CMD, leasectl, get, health-check]
    interval: 5s
    timeout: 5s
    start_period: 60s

services:
  mongo1:
    <<: *mongo
    ports: ["127.0.0.1:27021:27017"]
    volumes: ["mongo1:/data/db"]
  mongo2:
    <<: *mongo
    ports: ["127.0.0.1:27022:27017"]
    volumes: ["mongo2:/data/db"]
  mongo3:
    <<: *mongo
    ports: ["127.0.0.1:27023:27017"]
    volumes: ["mongo3:/data/db"]

  # Forms the replica set on the first start, and does nothing on later ones. The
  # catch-up limit lets leases of the default TTL outlast a frozen primary.
  initiate:
    image: mongo:8.0
    environment:
      REPLICA_SET: >-
        {"_id": "rs0", "members": [
        {"_id": 1, "host": "mongo1:27017"},
        {"_id": 2, "host": "mongo2:27017"},
        {"_id": 3, "host": "mongo3:27017"}],
        "settings": {"catchUpTimeoutMillis": 5000}}
    entrypoint:
      - mongosh
      - --quiet
      - --host
      - mongo1
      - --eval
      - |
        try {
          rs.initiate(JSON.parse(process.env.REPLICA_SET));
        } catch (error) {
          if (error.codeName !== "AlreadyInitialized") throw error;
        }
    depends_on:
      mongo1: {condition: service_healthy}
      mongo2: {condition: service_healthy}
      mongo3: {condition: service_healthy}

  leased1:
    <<: *leased
    ports: ["127.0.0.1:7420:7420", "127.0.0.1:7421:7421", "127.0.0.1:7422:7422"]
  leased2:
    <<: *leased
    ports: ["127.0.0.1:7430:7420", "127.0.0.1:7431:7421", "127.0.0.1:7432:7422"]

volumes:
  mongo1:
  mongo2:
  mongo3:

# A cluster on one machine. docs/containers.md says how to start it.
name: squall

x-settings: &settings
  SQUALL_CONF_STORM_ZOOKEEPER_SERVERS: zookeeper
  SQUALL_CONF_STORM_ZOOKEEPER_AUTH_PAYLOAD: squall:${ZOOKEEPER_PASSWORD:?set it in .env}
  SQUALL_CONF_NIMBUS_SEEDS: nimbus
  SQUALL_CONF_SQUALL_TRUSTED_NETWORKS: &subnet ${SUBNET:-172.29.66.0/24}

x-daemon: &daemon
  image: squall:local
  pull_policy: never # on a public registry the name is not ours
  environment: *settings
  restart: unless-stopped
  read_only: true
  tmpfs: ["/tmp:exec"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Compose stops services in the opposite order, so Nimbus is still there for a drain.
  depends_on:
    nimbus: {condition: service_healthy}

x-health: &health
  interval: 10s
  timeout: 10s
  start_period: 60s

services:
  zookeeper:
    image: zookeeper:3.9
    environment:
      ZOO_ADMINSERVER_ENABLED: "false"
      ZOO_AUTOPURGE_PURGEINTERVAL: "1"
    volumes: [zookeeper:/data, zookeeper-log:/datalog]
    restart: unless-stopped
    healthcheck: {<<: *health, test: [CMD, nc, -z, 127.0.0.1, "2181"]}

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: squall
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [postgres:/var/lib/postgresql/data]
    restart: unless-stopped
    healthcheck: {<<: *health, test: [CMD, pg_isready, -h, 127.0.0.1, -U, squall]}

  nimbus:
    <<: *daemon
    command: [nimbus]
    environment:
      <<: *settings
      SQUALL_CONF_TOPOLOGY_STATE_URL: postgresql://squall:${POSTGRES_PASSWORD}@postgres/squall
    volumes: [nimbus:/var/lib/squall]
    # Whoever reaches a published port can run code, so each is on the machine's loopback.
    ports: ["127.0.0.1:6627:6627"]
    depends_on:
      zookeeper: {condition: service_healthy}
      postgres: {condition: service_healthy}
    healthcheck: {<<: *health, test: [CMD, squall, health, nimbus]}

  supervisor:
    <<: *daemon
    command: [supervisor]
    deploy: {replicas: 2}
    stop_grace_period: 2m # for the drain, and then for the components to close
    healthcheck: {<<: *health, test: [CMD, squall, health, supervisor]}

  drpc:
    <<: *daemon
    command: [drpc]
    ports: ["127.0.0.1:3772:3772", "127.0.0.1:3774:3774"]
    healthcheck: {<<: *health, test: [CMD, squall, health, drpc]}

  ui:
    <<: *daemon
    command: [ui]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck: {<<: *health, test: [CMD, squall, health, ui]}

networks:
  default:
    ipam:
      config: [{subnet: *subnet}]

volumes:
  nimbus:
  postgres:
  zookeeper:
  zookeeper-log:

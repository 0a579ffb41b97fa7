# docker compose -f deploy/compose/compose.yaml up --build
# The sixth `curl -i localhost:10000` in a minute gets a 429.
name: sluicegate-demo
services:
  envoy:
    image: envoyproxy/envoy:distroless-v1.40.2
    command: [--config-path, /etc/envoy/envoy.yaml, --disable-hot-restart]
    user: "101:101"
    read_only: true
    volumes: ["./envoy.yaml:/etc/envoy/envoy.yaml:ro"]
    ports: ["127.0.0.1:10000:10000"]
    depends_on: [app, sluicegate]

  sluicegate:
    image: sluicegate:demo
    # Built here, and never looked for in a registry.
    pull_policy: build
    build: {context: ../.., dockerfile: deploy/Dockerfile, args: {PGO: "false"}}
    command: [/bin/sluicegate]
    environment:
      RULES: /etc/sluicegate/rules
      REDIS_URL: redis:6379
      LOG_REFUSALS: "true"
      DRAIN_DELAY: 0s
    read_only: true
    # A folder, since a mounted file would not follow an editor's save.
    volumes: ["./rules:/etc/sluicegate/rules:ro"]
    depends_on: [redis]

  redis:
    image: redis:7-alpine

  app:
    image: hashicorp/http-echo:1.0
    command: ["-listen=:8000", -text=hello]

# Put the variables below into deploy/.env, then:
#   docker compose -f deploy/compose.yaml up --build --scale worker=3
name: retinue

x-environment: &environment
  RETINUE_REDIS_URL: redis://:${REDIS_PASSWORD:?set it to letters and digits}@redis:6379
  OTEL_EXPORTER_OTLP_ENDPOINT:

x-retinue: &retinue
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp, "/home/retinue:uid=10001"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    redis:
      condition: service_healthy

x-host: &host
  <<: *retinue
  environment:
    <<: *environment
    OPENAI_API_KEY: ${OPENAI_API_KEY:?set it to the key of your model server}
    OPENAI_BASE_URL:
    OPENAI_MODEL:
  stop_grace_period: 330s # longer than --drain
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9464/readyz')"]
    interval: 10s
    start_period: 30s

services:
  redis:
    image: redis:8
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --maxmemory
      - 1gb
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${REDIS_PASSWORD}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes: ["redis:/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 2s
      start_period: 2m

  coordinator:
    <<: *host
    command: [coordinator, app, --drain, "300", --monitor, "0.0.0.0:9464"]

  worker:
    <<: *host
    command: [worker, app, --drain, "300", --monitor, "0.0.0.0:9464"]

  gateway:
    <<: *retinue
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *environment
      RETINUE_API_TOKEN: ${RETINUE_API_TOKEN:?set it to a long random text}
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s
      start_period: 30s

volumes:
  redis:

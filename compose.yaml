# A server, two workers and PostgreSQL. See docs/deployment.md. This file is not built or run in CI.
x-sayso: &sayso
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 40s # longer than running calls get to finish
  env_file:
    - path: ${SAYSO_PROJECT:?the folder that holds sayso.toml}/.env # models' keys, and whatever the tools need
      required: false
  environment:
    SAYSO_DATABASE_URL: postgresql://sayso@postgres/sayso
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    SAYSO_KEY: ${SAYSO_KEY:?make one with sayso secrets new-key, and keep it}
  volumes:
    - ${SAYSO_PROJECT}:/project
    - state:/home/sayso/.local/state # by which a restored database is noticed
  depends_on:
    postgres:
      condition: service_healthy

services:
  server:
    <<: *sayso
    ports:
      - 127.0.0.1:8080:8080 # for a TLS proxy on this machine
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/healthz')"]
      interval: 10s

  worker:
    <<: *sayso
    command: [worker]
    deploy:
      replicas: 2

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: sayso
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=sayso]
      interval: 2s
      retries: 30

volumes:
  postgres:
  state:

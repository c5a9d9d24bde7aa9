# docker compose -f docker-compose.yml -f deploy/real-cluster.yml up -d
# Its own name gives it its own volumes, so the demo's accounts never reach a real site.
name: berth

x-production: &production
  environment:
    BERTH_PRODUCTION: "1"
    BERTH_URL: ${BERTH_URL:?set it to the https address of your TLS proxy}
    BERTH_PROXY_COUNT: ${BERTH_PROXY_COUNT:-1}
    BERTH_LOG_STORAGE: ${BERTH_LOG_STORAGE:-/var/lib/berth/logs}
    BERTH_LOG_FORMAT: ${BERTH_LOG_FORMAT:-json}

x-site: &site
  - type: bind
    source: ${BERTH_SITE:?set it to the folder that holds site.yaml and the kubeconfig}
    target: /etc/berth
    read_only: true

services:
  sandbox: !reset null
  loopback: !reset null

  migrate: *production
  beat: *production

  # Run by hand whenever site.yaml changes.
  apply:
    <<: *production
    extends: {file: docker-compose.yml, service: migrate}
    profiles: [tools]
    command: [berth-admin, apply, /etc/berth/site.yaml]
    volumes: *site

  web:
    <<: *production
    network_mode: !reset null
    volumes: *site
    ports:
      - 127.0.0.1:${BERTH_PORT:-8000}:8000

  worker:
    <<: *production
    network_mode: !reset null
    volumes: *site

  collector:
    <<: *production
    network_mode: !reset null
    volumes: *site

  planner:
    <<: *production
    network_mode: !reset null
    volumes: *site

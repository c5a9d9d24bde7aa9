# docker compose -f docker-compose.yml -f deploy/real-cluster.yml up -d
# Its own name gives it its own volumes, so the demo's accounts never reach a real site.
name: berth

x-site: &site
  - type: bind
    source: ${BERTH_SITE:?set it to the folder that holds site.yaml and the kubeconfig}
    target: /etc/berth
    read_only: true

services:
  sandbox: !reset null
  loopback: !reset null

  # Run by hand, since applying the file overwrites edits made in the admin pages.
  apply:
    extends: {file: docker-compose.yml, service: migrate}
    profiles: [tools]
    command: [berth-admin, apply, /etc/berth/site.yaml]
    volumes: *site

  web:
    network_mode: !reset null
    volumes: *site
    ports:
      - 127.0.0.1:${BERTH_PORT:-8000}:8000

  worker:
    network_mode: !reset null
    volumes: *site

  collector:
    network_mode: !reset null
    volumes: *site

  planner:
    network_mode: !reset null
    volumes: *site

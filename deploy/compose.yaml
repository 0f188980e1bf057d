# This runs three NATS nodes and each of the mesh's roles on one machine. Start it, and add a tenant:
#
#   E2B_API_KEY=… docker compose -f deploy/compose.yaml up -d
#   docker compose -f deploy/compose.yaml run --rm init agentmesh tenant add acme --dir /etc/agentmesh
#
# The worker serves a remote provider, since an ordinary container cannot make the namespaces that "local" needs.
# For previews, set AGENTMESH_PREVIEW_DOMAIN too, and add the proxy of docs/operating/previews.md.
# To keep models' keys out of the sandboxes, set AGENTMESH_PUBLIC_URL to where they can reach the bridge.
name: agentmesh

x-base: &base
  build: { context: .., dockerfile: deploy/Dockerfile }
  volumes: ["config:/etc/agentmesh:ro"]
  depends_on: { init: { condition: service_completed_successfully } }
  restart: unless-stopped
  stop_grace_period: 30s

x-role: &role
  <<: *base
  entrypoint: ["sh", "-c", 'set -a; . /etc/agentmesh/mesh/mesh.env; exec "$$@" --admin-addr :9090', "sh"]
  healthcheck: { test: ["CMD", "curl", "-fsS", "http://127.0.0.1:9090/readyz"], interval: 10s }

services:
  init:
    build: { context: .., dockerfile: deploy/Dockerfile }
    volumes: ["config:/etc/agentmesh"]
    command: agentmesh init /etc/agentmesh --nodes nats-1,nats-2,nats-3 --store-dir /var/lib/nats
  nats-1:
    <<: *base
    command: nats-server -c /etc/agentmesh/nats/node-1.conf
    volumes: ["config:/etc/agentmesh:ro", "nats-1:/var/lib/nats"]
  nats-2:
    <<: *base
    command: nats-server -c /etc/agentmesh/nats/node-2.conf
    volumes: ["config:/etc/agentmesh:ro", "nats-2:/var/lib/nats"]
  nats-3:
    <<: *base
    command: nats-server -c /etc/agentmesh/nats/node-3.conf
    volumes: ["config:/etc/agentmesh:ro", "nats-3:/var/lib/nats"]
  coordinator:
    <<: *role
    command: coordinator --default-provider e2b
    environment: [AGENTMESH_PREVIEW_DOMAIN]
    deploy: { replicas: 2 }
  adapter-worker:
    <<: *role
    command: adapter-worker --provider e2b
    environment: [E2B_API_KEY, AGENTMESH_PUBLIC_URL]
    deploy: { replicas: 2 }
  bridge:
    <<: *role
    command: bridge --http-host 0.0.0.0
    environment: [AGENTMESH_PREVIEW_DOMAIN]
    ports: ["127.0.0.1:8080:8080"]

volumes: { config: {}, nats-1: {}, nats-2: {}, nats-3: {} }

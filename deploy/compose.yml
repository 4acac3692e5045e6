# Redis, scalable nodes, and one that serves the app and Flower. docs/operating.md has the commands.

x-node: &node
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    redis:
      condition: service_healthy

services:
  redis:
    image: redis:7
    user: redis
    restart: unless-stopped
    secrets: [redis_password]
    volumes: ["redis:/data"]
    environment:
      SECRETS: /run/secrets
      REDIS_BIND: 0.0.0.0
      REDIS_PORT: "6379"
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        bind $$REDIS_BIND
        port $$REDIS_PORT
        requirepass "$$(sed 's/[\\"]/\\&/g' "$$SECRETS/redis_password")"
        appendonly yes
        maxmemory-policy noeviction
        END
    healthcheck:
      test:
        - CMD-SHELL
        - REDISCLI_AUTH=$$(cat "$$SECRETS/redis_password") redis-cli -p $$REDIS_PORT ping | grep -q PONG
      interval: 5s

  node:
    <<: *node
    secrets: [redis_password, pom_token, claude_token]
    volumes: ["nodes:/var/lib/pomelo"]
    environment:
      NODE_FOLDERS: /var/lib/pomelo
      POM_PROJECTS: ${POM_PROJECTS:?the git URL of your project}
      POM_CAPACITY:  # each node would otherwise count the whole machine's memory as its own

  # The way in: the API, the app and Flower. It has no project, so it runs no agent.
  flower:
    <<: *node
    command: [pom, node, --name, flower, --flower]
    secrets: [redis_password, pom_token]
    volumes: ["flower:/home/pomelo"]
    ports: ["127.0.0.1:7411:7411", "127.0.0.1:5555:5555"]

volumes:
  redis: {}
  flower: {}
  nodes: {}

secrets:
  redis_password:
    file: ${SECRETS_DIR:?the folder of your secrets}/redis_password
  pom_token:
    file: ${SECRETS_DIR:?the folder of your secrets}/pom_token
  claude_token:
    file: ${SECRETS_DIR:?the folder of your secrets}/claude_token

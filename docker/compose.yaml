# Sandur on Postgres and MinIO, for engines on this machine. See docs/docker.md.
name: sandur

x-minio-build: &minio-build
  context: .
  dockerfile: minio.Dockerfile
  args:
    IMAGE: ${MINIO_IMAGE:-tested}

services:
  sandur:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: [serve, --warehouse, "s3://sandur/warehouse"]
    environment:
      SANDUR_ADMIN_SECRET: ${SANDUR_ADMIN_SECRET:?see docs/docker.md}
      SANDUR_SECRET_KEY: ${SANDUR_SECRET_KEY:?see docs/docker.md}
      SANDUR_DATABASE_URL: postgres://sandur:${POSTGRES_PASSWORD:?see docs/docker.md}@postgres:5432/sandur
      AWS_ENDPOINT_URL: http://127.0.0.1:9000
      AWS_ACCESS_KEY_ID: sandur-server
      AWS_SECRET_ACCESS_KEY: ${MINIO_ROOT_PASSWORD:?see docs/docker.md}
    # Engines are told the address at which Sandur reaches MinIO. On MinIO's own network, 127.0.0.1:9000 is right for both.
    network_mode: service:minio
    volumes: ["sandur:/data"]
    depends_on:
      postgres: { condition: service_healthy }
      minio: { condition: service_healthy, restart: true }
      bucket: { condition: service_completed_successfully }
    healthcheck:
      # The image has no curl.
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/127.0.0.1/8181 && printf 'GET /ready HTTP/1.0\r\n\r\n' >&3 && head -n 1 <&3 | grep -q ' 200 '
      interval: 5s
      retries: 12
    # Longer than the server gives requests under way.
    stop_grace_period: 30s

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: sandur
      POSTGRES_DB: sandur
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see docs/docker.md}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that sets up a new volume listens on a socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=sandur]
      interval: 5s
      retries: 12

  minio:
    build: *minio-build
    command: [server, /data]
    environment:
      MINIO_ROOT_USER: sandur
      MINIO_ROOT_PASSWORD: ${MINIO_ROOT_PASSWORD:?see docs/docker.md}
      MC_HOST_store: &store http://sandur:${MINIO_ROOT_PASSWORD:?see docs/docker.md}@127.0.0.1:9000
    ports:
      - 127.0.0.1:9000:9000
      - 127.0.0.1:8181:8181 # Sandur's
    volumes: ["minio:/data"]
    healthcheck:
      test: [CMD, mc, ready, store]
      interval: 5s
      retries: 12

  bucket:
    build: *minio-build
    # The server gets a user of its own, which has no use for MinIO's admin API.
    entrypoint:
      - sh
      - -euc
      - |
        mc mb --ignore-existing store/sandur
        echo "$$POLICY" | mc admin policy create store sandur-server /dev/stdin
        mc admin user add store sandur-server "$$PASSWORD"
        mc admin policy attach store sandur-server --user sandur-server
    environment:
      MC_HOST_store: *store
      PASSWORD: ${MINIO_ROOT_PASSWORD:?see docs/docker.md}
      POLICY: >-
        {"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::*"]},
        {"Effect": "Deny", "Action": ["admin:*"]}]}
    network_mode: service:minio
    depends_on:
      minio: { condition: service_healthy }

volumes:
  sandur:
  postgres:
  minio:

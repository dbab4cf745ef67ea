# `docker compose up`, with ENVIRONMENT_API_KEY and POSTGRES_PASSWORD in .env.
services:
  taskapps:
    build: .
    command: ["serve", "--host", "0.0.0.0", "--port", "8001", "--workers", "${WORKERS:-2}"]
    env_file:
      - path: .env
        required: false
    environment:
      ENVIRONMENT_API_KEY: ${ENVIRONMENT_API_KEY:?set it in .env}
      TASKAPPS_HOME: /data
      TASKAPPS_DB_URL: postgresql://taskapps@postgres/taskapps
      # Apart from the URL, where some characters would need escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    ports:
      - "${LISTEN:-127.0.0.1:8001}:8001"
    extra_hosts:
      - host.docker.internal:host-gateway
    volumes:
      - data:/data
    depends_on:
      postgres:
        condition: service_healthy
    restart: unless-stopped
    # Docker's own 10 s would cut off the rollouts in flight.
    stop_grace_period: 6m

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: taskapps
      POSTGRES_DB: taskapps
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: while it first sets itself up, it answers on its socket only.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "taskapps"]
      interval: 5s
      retries: 20
    restart: unless-stopped

volumes:
  data:
  postgres:

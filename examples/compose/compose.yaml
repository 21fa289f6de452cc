# A stack as it is written for development. Nothing in it is there for ackcheck.
services:
  rabbitmq:
    image: rabbitmq:4-management
    container_name: wallet-rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: wallet
      RABBITMQ_DEFAULT_PASS: wallet-development
      RABBITMQ_DEFAULT_VHOST: bank
    ports: ["5672:5672", "15672:15672"]
    healthcheck:
      test: rabbitmq-diagnostics -q check_port_connectivity
      interval: 5s
      retries: 12

  db:
    image: ${POSTGRES_IMAGE:-postgres:17}
    container_name: wallet-db
    env_file: database.env
    ports: ["5432:5432"]
    volumes:
      - data:/var/lib/postgresql/data
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username $$POSTGRES_USER
      interval: 3s
      retries: 60

  migrate:
    build: &wallet
      context: wallet
      args: { PYTHON_IMAGE: "${PYTHON_IMAGE:-python:3.13-slim}" }
    command: python migrate.py
    env_file: database.env
    depends_on:
      db: { condition: service_healthy }

  wallet:
    build: *wallet
    container_name: wallet
    env_file: database.env
    environment:
      DEFECT: ${DEFECT:-}
    restart: unless-stopped
    depends_on:
      rabbitmq: { condition: service_healthy }
      db: { condition: service_healthy }
      migrate: { condition: service_completed_successfully }

volumes:
  data:

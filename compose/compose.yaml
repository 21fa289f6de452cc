# The shipped brokers. ackcheck starts them itself, and adopts one that is already up:
#
#   docker compose up -d artemis
#
# Each runs our start script in place of the image's own, so that the files in broker-config/
# are in force at every start. Published ports are fixed: "any free port" would change when a
# container is killed and started again. ackcheck leaves out the mounts of broker-config/, and
# copies those files into the container.
name: ackcheck

x-broker: &broker
  entrypoint: [sh, /etc/ackcheck/start.sh]
  # A first process ignores SIGTERM until it has a handler, so an early stop would wait in vain.
  init: true
  environment:
    BROKER_BIND: 0.0.0.0
  labels:
    ackcheck.fingerprint: ${ACKCHECK_FINGERPRINT:-}

x-health: &health
  interval: 5s
  timeout: 10s
  start_period: 2m

x-stomp-health: &stomp-health
  <<: *health
  test:
    - CMD
    - bash
    - -c
    - >-
      exec 3<>/dev/tcp/127.0.0.1/61613 &&
      printf 'CONNECT\naccept-version:1.2\nhost:localhost\nlogin:ackcheck\npasscode:ackcheck-local\n\n\0' >&3 &&
      read -r -d '' -t 5 reply <&3 && printf 'DISCONNECT\n\n\0' >&3 && [[ $$reply == CONNECTED* ]]

x-rabbitmq: &rabbitmq
  <<: *broker
  image: ${ACKCHECK_RABBITMQ_IMAGE:-rabbitmq:4.2.5}
  user: rabbitmq
  healthcheck:
    <<: *health
    # The broker answers the protocol header with a frame. rabbitmqctl would start a second Erlang.
    test:
      - CMD
      - bash
      - -c
      - >-
        exec 3<>/dev/tcp/127.0.0.1/5672 && printf 'AMQP\x00\x00\x09\x01' >&3 && read -r -n 1 -t 5 <&3

# The nodes know each other only by their names on the network `peers`. Taking one off it is a
# partition that its clients do not share.
x-rabbitmq-node: &rabbitmq-node
  <<: *rabbitmq
  # The name of a node that is away must fail at once, not be asked of an outside server.
  dns: 127.0.0.1

x-rabbitmq-peers: &rabbitmq-peers
  BROKER_BIND: 0.0.0.0
  BROKER_PEERS: peer-1 peer-2 peer-3

x-kafka: &kafka
  <<: *broker
  image: ${ACKCHECK_KAFKA_IMAGE:-apache/kafka:4.4.0}
  healthcheck:
    <<: *health
    # ApiVersions, version 0. Any answer will do.
    test:
      - CMD
      - bash
      - -c
      - >-
        exec 3<>/dev/tcp/127.0.0.1/9092 &&
        printf '\0\0\0\x0a\0\x12\0\0\0\0\0\x01\xff\xff' >&3 && read -r -n 1 -t 5 <&3

services:
  artemis:
    <<: *broker
    image: ${ACKCHECK_ARTEMIS_IMAGE:-apache/artemis:2.55.0}
    ports:
      - 127.0.0.1:${ACKCHECK_ARTEMIS_PORT:-61613}:61613
    volumes:
      - ../broker-config/artemis:/etc/ackcheck:ro,z
      - artemis:/var/lib/artemis-instance
    healthcheck: *stomp-health

  rabbitmq:
    <<: *rabbitmq
    ports:
      - 127.0.0.1:${ACKCHECK_RABBITMQ_PORT:-5672}:5672
      - 127.0.0.1:${ACKCHECK_RABBITMQ_ADMIN_PORT:-15672}:15672
      - 127.0.0.1:${ACKCHECK_RABBITMQ_STOMP_PORT:-61623}:61613
    volumes:
      - ../broker-config/rabbitmq:/etc/ackcheck:ro,z
      - rabbitmq:/var/lib/rabbitmq

  activemq:
    <<: *broker
    image: ${ACKCHECK_ACTIVEMQ_IMAGE:-apache/activemq-classic:6.1.7}
    ports:
      - 127.0.0.1:${ACKCHECK_ACTIVEMQ_PORT:-61633}:61613
      - 127.0.0.1:${ACKCHECK_ACTIVEMQ_ADMIN_PORT:-8161}:8161
    volumes:
      - ../broker-config/activemq:/etc/ackcheck:ro,z
      - activemq:/opt/apache-activemq/data
    healthcheck: *stomp-health

  pulsar:
    <<: *broker
    image: ${ACKCHECK_PULSAR_IMAGE:-apachepulsar/pulsar:4.0.7}
    ports:
      - 127.0.0.1:${ACKCHECK_PULSAR_PORT:-6650}:6650
      - 127.0.0.1:${ACKCHECK_PULSAR_ADMIN_PORT:-8080}:8080
    volumes:
      - ../broker-config/pulsar:/etc/ackcheck:ro,z
      - pulsar:/pulsar/data
    healthcheck:
      <<: *health
      # It answers 200 once the policy has been stored.
      test:
        - CMD
        - bash
        - -c
        - >-
          exec 3<>/dev/tcp/127.0.0.1/8080 && printf 'GET /status.html HTTP/1.0\r\n\r\n' >&3 &&
          read -r -t 5 _ status _ <&3 && [ "$$status" = 200 ]

  redis:
    <<: *broker
    image: ${ACKCHECK_REDIS_IMAGE:-redis:8.8.0}
    user: redis
    ports:
      - 127.0.0.1:${ACKCHECK_REDIS_PORT:-6379}:6379
    volumes:
      - ../broker-config/redis:/etc/ackcheck:ro,z
      - redis:/data
    healthcheck:
      <<: *health
      test: [CMD-SHELL, REDISCLI_AUTH=ackcheck-local redis-cli ping | grep -qx PONG]

  nats:
    <<: *broker
    image: ${ACKCHECK_NATS_IMAGE:-nats:2.15.3-alpine}
    ports:
      - 127.0.0.1:${ACKCHECK_NATS_PORT:-4222}:4222
      - 127.0.0.1:${ACKCHECK_NATS_ADMIN_PORT:-8222}:8222
    volumes:
      - ../broker-config/nats:/etc/ackcheck:ro,z
      - nats:/data
    healthcheck:
      <<: *health
      # The official image has wget and no bash, and the one built from packages the reverse.
      test:
        - CMD-SHELL
        - >-
          wget -q -O /dev/null http://127.0.0.1:8222/healthz ||
          bash -c 'exec 3<>/dev/tcp/127.0.0.1/4222 && read -r -t 5 <&3'

  kafka:
    <<: *kafka
    environment:
      BROKER_BIND: 0.0.0.0
      # Kafka tells its clients where to connect, so it must know the published ports.
      BROKER_PUBLISHED_PORT: ${ACKCHECK_KAFKA_PORT:-9092}
      BROKER_PUBLISHED_LOGIN_PORT: ${ACKCHECK_KAFKA_LOGIN_PORT:-9094}
    ports:
      - 127.0.0.1:${ACKCHECK_KAFKA_PORT:-9092}:9092
      - 127.0.0.1:${ACKCHECK_KAFKA_LOGIN_PORT:-9094}:9094
    volumes:
      - ../broker-config/kafka:/etc/ackcheck:ro,z
      - kafka:/var/lib/kafka/data

  rabbitmq-1:
    <<: *rabbitmq-node
    environment: { <<: *rabbitmq-peers, BROKER_NODE: peer-1 }
    extra_hosts: [peer-1:127.0.0.1]
    networks: { default: {}, peers: { aliases: [peer-1] } }
    ports:
      - 127.0.0.1:${ACKCHECK_RABBITMQ_1_PORT:-5681}:5672
      - 127.0.0.1:${ACKCHECK_RABBITMQ_1_ADMIN_PORT:-15681}:15672
    volumes:
      - ../broker-config/rabbitmq:/etc/ackcheck:ro,z
      - rabbitmq-1:/var/lib/rabbitmq

  rabbitmq-2:
    <<: *rabbitmq-node
    environment: { <<: *rabbitmq-peers, BROKER_NODE: peer-2 }
    extra_hosts: [peer-2:127.0.0.1]
    networks: { default: {}, peers: { aliases: [peer-2] } }
    ports:
      - 127.0.0.1:${ACKCHECK_RABBITMQ_2_PORT:-5682}:5672
      - 127.0.0.1:${ACKCHECK_RABBITMQ_2_ADMIN_PORT:-15682}:15672
    volumes:
      - ../broker-config/rabbitmq:/etc/ackcheck:ro,z
      - rabbitmq-2:/var/lib/rabbitmq

  rabbitmq-3:
    <<: *rabbitmq-node
    environment: { <<: *rabbitmq-peers, BROKER_NODE: peer-3 }
    extra_hosts: [peer-3:127.0.0.1]
    networks: { default: {}, peers: { aliases: [peer-3] } }
    ports:
      - 127.0.0.1:${ACKCHECK_RABBITMQ_3_PORT:-5683}:5672
      - 127.0.0.1:${ACKCHECK_RABBITMQ_3_ADMIN_PORT:-15683}:15672
    volumes:
      - ../broker-config/rabbitmq:/etc/ackcheck:ro,z
      - rabbitmq-3:/var/lib/rabbitmq

  kafka-1:
    <<: *kafka
    environment:
      BROKER_BIND: 0.0.0.0
      BROKER_PUBLISHED_PORT: ${ACKCHECK_KAFKA_1_PORT:-9101}
      BROKER_PUBLISHED_LOGIN_PORT: ${ACKCHECK_KAFKA_1_LOGIN_PORT:-9111}
      BROKER_PEERS: log-1 log-2 log-3
      BROKER_NODE: log-1
    dns: 127.0.0.1
    extra_hosts: [log-1:127.0.0.1]
    networks: { default: {}, peers: { aliases: [log-1] } }
    ports:
      - 127.0.0.1:${ACKCHECK_KAFKA_1_PORT:-9101}:9092
      - 127.0.0.1:${ACKCHECK_KAFKA_1_LOGIN_PORT:-9111}:9094
    volumes:
      - ../broker-config/kafka:/etc/ackcheck:ro,z
      - kafka-1:/var/lib/kafka/data

  kafka-2:
    <<: *kafka
    environment:
      BROKER_BIND: 0.0.0.0
      BROKER_PUBLISHED_PORT: ${ACKCHECK_KAFKA_2_PORT:-9102}
      BROKER_PUBLISHED_LOGIN_PORT: ${ACKCHECK_KAFKA_2_LOGIN_PORT:-9112}
      BROKER_PEERS: log-1 log-2 log-3
      BROKER_NODE: log-2
    dns: 127.0.0.1
    extra_hosts: [log-2:127.0.0.1]
    networks: { default: {}, peers: { aliases: [log-2] } }
    ports:
      - 127.0.0.1:${ACKCHECK_KAFKA_2_PORT:-9102}:9092
      - 127.0.0.1:${ACKCHECK_KAFKA_2_LOGIN_PORT:-9112}:9094
    volumes:
      - ../broker-config/kafka:/etc/ackcheck:ro,z
      - kafka-2:/var/lib/kafka/data

  kafka-3:
    <<: *kafka
    environment:
      BROKER_BIND: 0.0.0.0
      BROKER_PUBLISHED_PORT: ${ACKCHECK_KAFKA_3_PORT:-9103}
      BROKER_PUBLISHED_LOGIN_PORT: ${ACKCHECK_KAFKA_3_LOGIN_PORT:-9113}
      BROKER_PEERS: log-1 log-2 log-3
      BROKER_NODE: log-3
    dns: 127.0.0.1
    extra_hosts: [log-3:127.0.0.1]
    networks: { default: {}, peers: { aliases: [log-3] } }
    ports:
      - 127.0.0.1:${ACKCHECK_KAFKA_3_PORT:-9103}:9092
      - 127.0.0.1:${ACKCHECK_KAFKA_3_LOGIN_PORT:-9113}:9094
    volumes:
      - ../broker-config/kafka:/etc/ackcheck:ro,z
      - kafka-3:/var/lib/kafka/data

networks:
  peers:
    internal: true

volumes:
  artemis:
  rabbitmq:
  activemq:
  pulsar:
  redis:
  nats:
  rabbitmq-1:
  rabbitmq-2:
  rabbitmq-3:
  kafka:
  kafka-1:
  kafka-2:
  kafka-3:

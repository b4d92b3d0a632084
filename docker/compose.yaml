# The demo: `docker compose up` in this folder, then open http://127.0.0.1:8080/.
# run_without_docker.py runs these same commands, and a broker with these settings, with no containers.
name: streambnc
include: [spark.yaml]

x-streambnc: &streambnc
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  restart: on-failure
  stop_grace_period: 30s

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:29093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:29093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_LOG_RETENTION_BYTES: 268435456
      KAFKA_LOG_SEGMENT_BYTES: 67108864
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka-data:/var/lib/kafka/data"]
    healthcheck:
      # Creating a topic doubles as the check. The others are made by their first messages.
      test: >-
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092
        --create --if-not-exists --topic loans
      interval: 10s
      timeout: 30s
      retries: 12
      start_period: 30s

  producer:
    <<: *streambnc
    command: python /opt/demo/produce_loans.py kafka:19092 --ask http://predictor:8080/predict
    depends_on:
      kafka: {condition: service_healthy}

  learner:
    <<: *streambnc
    command: >-
      streambnc learn kafka://kafka:19092/applications --labels kafka://kafka:19092/decisions
      --key id --target decision --label-timeout 30s --predictions kafka://kafka:19092/predictions
      --out /data/loans.sbnc --resume --checkpoint-seconds 3 --hold 30s --prometheus 0.0.0.0:9108
      --kafka-option group_id=learner --kafka-option bootstrap_timeout_ms=60000
    ports: ["127.0.0.1:9108:9108"]
    volumes: ["model:/data"]
    depends_on:
      producer: {condition: service_started}
    healthcheck:
      test: test -f /data/loans.sbnc
      interval: 5s
      start_period: 5m

  predictor:
    <<: *streambnc
    command: streambnc serve /data/loans.sbnc --host 0.0.0.0 --port 8080
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["model:/data:ro"]
    depends_on:
      learner: {condition: service_healthy}

volumes:
  kafka-data:
  model:

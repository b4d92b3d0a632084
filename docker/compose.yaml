# The demo: `docker compose up` in this folder, then open http://127.0.0.1:8000/ for the report.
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
      # Creating the topic doubles as the check, so that it exists before the learner asks for it.
      test: >-
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092
        --create --if-not-exists --topic loans
      interval: 10s
      timeout: 30s
      retries: 12
      start_period: 30s

  producer:
    <<: *streambnc
    command: python /opt/demo/produce_loans.py kafka:19092 loans
    depends_on:
      kafka: {condition: service_healthy}

  learner:
    <<: *streambnc
    command: >-
      streambnc learn kafka://kafka:19092/loans --target decision --ignore id
      --out /data/loans.sbnc --resume --checkpoint-seconds 5
      --window 2000 --bias-variance --report /data/report/index.html --report-seconds 10
      --prometheus 0.0.0.0:9108 --kafka-option group_id=learner
    ports: ["127.0.0.1:9108:9108"]
    volumes: ["model:/data"]
    depends_on:
      kafka: {condition: service_healthy}
    healthcheck:
      test: test -f /data/loans.sbnc
      interval: 5s
      start_period: 5m

  predictor:
    <<: *streambnc
    command: >-
      streambnc predict /data/loans.sbnc kafka://kafka:19092/loans --keep id
      --out kafka://kafka:19092/predictions --rejects /data/unpredicted.jsonl
      --kafka-option group_id=predictor
    volumes: ["model:/data"]
    depends_on:
      learner: {condition: service_healthy}

  report:
    <<: *streambnc
    command: python -m http.server 8000 --bind 0.0.0.0 --directory /data/report
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["model:/data:ro"]
    depends_on:
      learner: {condition: service_started}

volumes:
  kafka-data:
  model:

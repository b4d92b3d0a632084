# `docker compose --profile spark up` adds a second learner on the demo's topic, under spark-submit.
# On its first start it downloads Spark's Kafka connector from Maven Central.
services:
  spark:
    profiles: [spark]
    build:
      context: ..
      dockerfile: docker/spark.Dockerfile
    init: true
    restart: on-failure
    command: >-
      spark-submit --master local[2] --conf spark.jars.ivy=/data/ivy
      --packages org.apache.spark:spark-sql-kafka-0-10_2.13:4.3.0
      /opt/demo/spark_job.py kafka://kafka:19092/loans --target decision --folder /data
      --schema "applicant struct<age: int, education: int, salary: double, commission: double, car: string>,
      house struct<zone: string, value: double, years: int>, amount double, decision string"
    ports: ["127.0.0.1:4040:4040"]
    volumes: ["spark-model:/data"]
    depends_on:
      kafka: {condition: service_healthy}

volumes:
  spark-model:

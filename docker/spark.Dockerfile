# Build from the repository's root: docker build -f docker/spark.Dockerfile .
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml hatch_build.py README.md LICENSE ./
COPY streambnc streambnc
COPY connectors connectors
# The version must be that of the Kafka connector in spark.yaml.
RUN python -m venv /opt/streambnc && /opt/streambnc/bin/pip install --no-cache-dir ".[spark]" pyspark==4.3.0

FROM python:3.11-slim-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends openjdk-17-jre-headless procps \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home streambnc && install -d -o streambnc /data
COPY --from=build /opt/streambnc /opt/streambnc
COPY examples/spark_job.py /opt/demo/
ENV PATH=/opt/streambnc/bin:$PATH NUMBA_CACHE_DIR=/home/streambnc/.numba PYTHONUNBUFFERED=1
USER 10001
RUN streambnc compile
WORKDIR /data
CMD ["spark-submit", "/opt/demo/spark_job.py"]

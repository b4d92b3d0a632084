# Build from the repository's root: docker build -f docker/Dockerfile .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml hatch_build.py README.md LICENSE ./
COPY streambnc streambnc
COPY connectors connectors
RUN python -m venv /opt/streambnc && /opt/streambnc/bin/pip install --no-cache-dir ".[kafka,serve]"

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home streambnc && install -d -o streambnc /data
COPY --from=build /opt/streambnc /opt/streambnc
COPY docker/produce_loans.py /opt/demo/
ENV PATH=/opt/streambnc/bin:$PATH NUMBA_CACHE_DIR=/home/streambnc/.numba PYTHONUNBUFFERED=1
USER 10001
RUN streambnc compile
WORKDIR /data
CMD ["streambnc", "--help"]

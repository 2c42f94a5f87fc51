# podman build -t capyard:VERSION .    (or: docker build -f Containerfile ...)
FROM python:3.11-slim AS build
WORKDIR /source
COPY requirements.lock .
RUN python -m venv /opt/capyard && /opt/capyard/bin/pip install --no-cache-dir --require-hashes -r requirements.lock
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN /opt/capyard/bin/pip install --no-cache-dir --no-deps --no-build-isolation .

FROM python:3.11-slim
COPY --from=build /opt/capyard /opt/capyard
USER 65532:65532
ENTRYPOINT ["/opt/capyard/bin/capyard"]

# From the repository's root: docker build --file deploy/Dockerfile --tag tidebook:0.1.0 .
FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /venv \
    && /venv/bin/pip install --no-cache-dir --no-compile --constraint /source/constraints.txt /source

FROM python:3.13-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends haproxy tini \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /venv /venv
# Pods cannot write bytecode, and the base image has none for the standard library. The usual kind goes by a file's
# time, which some builders change, so this kind is used.
RUN python -m compileall -q -f --invalidation-mode unchecked-hash \
    /venv/lib "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
RUN install --directory --owner 65532 --group 65532 /data
ENV PATH=/venv/bin:$PATH
USER 65532:65532
WORKDIR /data
# As the first process, tini passes on a SIGTERM that comes while Python starts, and reaps HAProxy's old workers.
ENTRYPOINT ["tini", "--", "tidebook"]

# From the repository's root: docker build --file deploy/Dockerfile --tag tidebook:0.2.0 .
# Tidebook's own code is the last layer, so that a change to it makes only a small one.
FROM python:3.13-slim AS base
RUN apt-get update \
    && apt-get install --yes --no-install-recommends haproxy tini \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 65532 --group 65532 /data
COPY pyproject.toml constraints.txt /usr/share/tidebook/
# Pods cannot write bytecode, and the base image has none for the standard library. The usual kind goes by a file's
# time, which some builders change, so it is made to go by a hash.
RUN cd /usr/share/tidebook \
    && python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
        > requirements.txt \
    && python -m venv /venv \
    && /venv/bin/pip install --no-cache-dir --no-compile --constraint constraints.txt --requirement requirements.txt \
    && python -m compileall -q -f --invalidation-mode unchecked-hash \
        /venv/lib "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

FROM base AS build
COPY . /source
RUN /venv/bin/pip install --no-cache-dir --no-compile --no-deps --prefix /own /source \
    && python -m compileall -q --invalidation-mode unchecked-hash -s /own -p /venv /own/lib

FROM base
COPY --from=build /own /venv
ENV PATH=/venv/bin:$PATH
USER 65532:65532
WORKDIR /data
# As the first process, tini passes on a SIGTERM that comes while Python starts, and reaps orphaned processes.
ENTRYPOINT ["tini", "--", "tidebook"]

FROM python:3.13-slim
RUN python -m venv /venv && /venv/bin/pip install --no-cache-dir aiokafka && /venv/bin/pip uninstall --yes pip
ENV PATH=/venv/bin:$PATH
COPY worker.py /

FROM python:3.13-slim
RUN python -m venv /venv && /venv/bin/pip install --no-cache-dir grpcio && /venv/bin/pip uninstall --yes pip
COPY grpc_echo.py /
ENTRYPOINT ["/venv/bin/python", "/grpc_echo.py"]

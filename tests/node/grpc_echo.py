"""A gRPC server that sends each message back."""

import signal
from concurrent.futures import ThreadPoolExecutor

import grpc

echo = grpc.stream_stream_rpc_method_handler(lambda messages, _: messages)
server = grpc.server(ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("test.Echo", {"Echo": echo})])
server.add_insecure_port("0.0.0.0:8080")
signal.signal(signal.SIGTERM, lambda *_: server.stop(grace=30))
server.start()
server.wait_for_termination()

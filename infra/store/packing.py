"""How a commit's inputs, checkpoints and snapshots are packed: a format byte, then zstd over MessagePack."""

import threading
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any
from zlib import crc32

import zstandard
from msgspec import DecodeError, defstruct, msgpack

from tidebook.domain.stream import Input

_FORMAT = b"\x01"
_batch = msgpack.Decoder(dict[str, list[Input]])


class _Zstd(threading.local):
    """One compressor and decompressor for each thread, since making one takes as long as using it."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstd = _Zstd()


class Damaged(Exception):
    """Stored bytes cannot be unpacked."""


def compress(data: bytes) -> bytes:
    return _FORMAT + _zstd.compress(data)


def decompress(data: bytes) -> bytes:
    # A release with another format also has a newer schema, and its database is refused before this.
    if data[:1] != _FORMAT:
        raise Damaged("its format byte is wrong")
    try:
        return _zstd.decompress(data[1:])
    except zstandard.ZstdError as error:
        raise Damaged(error) from None


def pack(inputs: Mapping[str, list[Input]]) -> bytes:
    return compress(msgpack.encode(inputs))


def unpack(data: bytes, workload: str | None = None) -> dict[str, list[Input]]:
    try:
        if workload is None:
            return _batch.decode(decompress(data))
        inputs = _decoder_for(workload).decode(decompress(data)).inputs
        return {workload: inputs} if inputs else {}
    except DecodeError as error:
        raise Damaged(error) from None


@lru_cache(maxsize=64)
def _decoder_for(workload: str) -> "msgpack.Decoder[Any]":
    """A decoder that skips the other workloads of a batch without building their inputs."""
    return msgpack.Decoder(defstruct("Batch", [("inputs", list[Input], [])], rename={"inputs": workload}))


def tags(workloads: Iterable[str]) -> bytes:
    """A four-byte hash of each name, by which a query can skip the batches that lack a workload."""
    return b"".join([crc32(name.encode()).to_bytes(4) for name in workloads])

"""Sends dead letters to their topics again."""

import asyncio
import os
import time
from collections.abc import Mapping

from tidebook.app.config.kafka_settings import kafka_settings
from tidebook.app.service.diagnostics import configure_logging
from tidebook.domain.errors import BadInput
from tidebook.infra.bus.base import Outgoing
from tidebook.infra.bus.kafka import KafkaBus
from tidebook.infra.bus.wire import MAX_MESSAGE_BYTES
from tidebook.infra.store.database import Database
from tidebook.infra.store.rows import DeadLetter
from tidebook.infra.store.writer import Writer


def send_again(letters: Mapping[int, DeadLetter], db: str, kafka: str | None) -> dict[int, DeadLetter]:
    """Returns those that were sent. An oversized one stays, since it could only be refused again."""
    if not kafka:
        raise BadInput("--resend needs --kafka: the in-process bus cannot be reached from outside.")
    configure_logging(as_json=False)
    sendable = {number: letter for number, letter in letters.items() if len(letter.value) <= MAX_MESSAGE_BYTES}
    bus = KafkaBus(kafka_settings(kafka, os.environ), "resend", time.time)
    database = Database(db)
    try:
        asyncio.run(_send(sendable, bus, Writer(database)))
    finally:
        database.close()
    return sendable


async def _send(letters: Mapping[int, DeadLetter], bus: KafkaBus, writer: Writer) -> None:
    numbers = list(letters)
    try:
        for first in range(0, len(numbers), 500):
            batch = {number: letters[number] for number in numbers[first : first + 500]}
            await bus.send([Outgoing(letter.topic, letter.partition, None, letter.value) for letter in batch.values()])
            writer.mark_resent(list(batch))
    finally:
        await bus.aclose()

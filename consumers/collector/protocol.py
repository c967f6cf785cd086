"""What a gateway and the collector have in common: one kind of request, and the secret that it carries."""

from pathlib import Path

from msgspec import Struct

from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Sample

PATH = "/samples"
# A full batch with the longest names takes 5 MB.
MAX_BATCH_BYTES = 8 * 1024 * 1024
MIN_SECRET_BYTES = 16
MAX_SECRET_BYTES = 1024


class Batch(Struct):
    samples: list[Sample] = []
    # Copies of the samples that are to overtake a backlog.
    urgent: list[Sample] = []


def authorization(secret_file: Path) -> str:
    """The header's value. The file is read each time, so that a new secret needs no restart."""
    try:
        with secret_file.open("rb") as file:
            secret = file.read(MAX_SECRET_BYTES + 1).strip()
    except OSError as error:
        raise BadInput(f"Cannot read the gateways' secret, {secret_file}: {error.strerror}.") from None
    if not MIN_SECRET_BYTES <= len(secret) <= MAX_SECRET_BYTES:
        raise BadInput(
            f"The gateways' secret, {secret_file}, must have from {MIN_SECRET_BYTES} to {MAX_SECRET_BYTES} bytes. "
            "`openssl rand -hex 32` makes one."
        )
    # In hexadecimal, any secret fits into a header.
    return f"Bearer {secret.hex()}"

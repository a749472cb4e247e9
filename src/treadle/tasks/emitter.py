"""Encodes what a job emits, and keeps it within the limits on output."""

from treadle.codec.values import Codec
from treadle.model.errors import UnstorableValue

MAX_OUTPUT_BYTES = 16 * 2**20
MAX_CHUNK_BYTES = 2**20
_LEAST_CHUNK_BYTES = 16  # A tiny chunk counts for this much, since it costs memory until it has been stored.


class Emitter:
    """Encodes one attempt's chunks. `used` is how many bytes of output the job has from earlier attempts."""

    def __init__(self, codec: Codec, used: int) -> None:
        self._codec = codec
        self._used = used

    def encode(self, value: object) -> bytes:
        chunk = self._codec.encode(value)
        if len(chunk) > MAX_CHUNK_BYTES:
            raise UnstorableValue("A chunk of output can be 1 MiB. Emit the value in parts.")
        used = self._used + max(len(chunk), _LEAST_CHUNK_BYTES)
        if used > MAX_OUTPUT_BYTES:
            error = UnstorableValue(
                "A job's output can be 16 MiB over all of its attempts. Store the data elsewhere and emit its address."
            )
            error.permanent = True
            raise error
        self._used = used
        return chunk

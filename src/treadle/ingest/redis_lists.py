"""Takes items from Redis lists for a stream, and lets go of them only once their jobs are stored."""

import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal
from urllib.parse import urlsplit

import redis

from treadle.ingest.streams.items import Checkpoint
from treadle.model.errors import InvalidOption

# Redis can wait on only one list without taking from it, so this is how late an item in another list may be seen.
_WAIT = 0.2

# Items wait in a list of their own, behind a token, until a checkpoint with that token has been stored.
# The DEL also runs when there is nothing to delete, because a full server only lets a script add once it has written.
_TAKE = """
local moving, stored_token, new_token, side = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local token = redis.call('LINDEX', moving, 0)
if not token or token == stored_token then
  redis.call('DEL', moving)
  local items, bytes = 0, 0
  for index = 2, #KEYS do
    for _ = 1, math.min(redis.call('LLEN', KEYS[index]), 500 - items) do
      if bytes >= 500000 then break end
      if items == 0 then redis.call('RPUSH', moving, new_token) end
      items, bytes = items + 1, bytes + #redis.call('LMOVE', KEYS[index], moving, side, 'RIGHT')
    end
  end
end
return redis.call('LRANGE', moving, 0, -1)
"""


def read_lists(
    location: str | redis.Redis,
    keys: Sequence[str],
    side: Literal["LEFT", "RIGHT"],
    cursor: str | None,
    parse: Callable[[bytes], Any],
) -> Iterator[Any]:
    """Yield the parsed items at one `side` of the lists, with checkpoints. An earlier list is emptied first."""
    first = keys[0]
    moving = f"{first}:moving" if re.search(r"\{.+\}", first) else f"{{{first}}}:moving"
    with _connect(location) as server:
        take = server.register_script(_TAKE)
        yield Checkpoint(cursor)  # This tells the runner from the start that the source can resume.
        while True:
            if batch := take([moving, *keys], [cursor or "", secrets.token_hex(8), side]):
                yield from map(parse, batch[1:])
                yield Checkpoint(cursor := batch[0].decode(), wait=True)
            # This only waits for an item. Redis takes a fraction of a second, though redis-py's types do not say so.
            elif server.blmove(first, first, _WAIT, side, side) is None:  # type: ignore[arg-type]
                yield Checkpoint(cursor)  # This lets the reader end if the stream has been stopped.


def _connect(location: str | redis.Redis) -> AbstractContextManager[redis.Redis]:
    """Return a client for a URL, which is closed after use, or the user's own client, which is left open."""
    if isinstance(location, redis.Redis):
        if location.get_connection_kwargs().get("decode_responses"):
            raise InvalidOption("The Redis client must not have decode_responses, since items are bytes.")
        return nullcontext(location)
    # Celery's users spell this option as the ssl module does, which redis-py refuses.
    url = re.sub(r"(?<=ssl_cert_reqs=)(?:ssl\.)?CERT_(\w+)", lambda found: found[1].lower(), location)
    try:
        if not _has_broken_login(url):
            return redis.Redis.from_url(url, socket_timeout=10, socket_connect_timeout=10)
    except ValueError:
        pass  # Its message may quote a piece of the password.
    raise InvalidOption(
        "url must be a valid Redis address: redis://, rediss:// or unix://. "
        "In a password, write /, ? and # as %2F, %3F and %23."
    )


def _has_broken_login(url: str) -> bool:
    """Whether a password ends the address early. Its start would be taken for the host, and shown in errors."""
    parts = urlsplit(url)
    return parts.scheme != "unix" and "@" in parts.path + parts.query.partition("=")[0] + parts.fragment

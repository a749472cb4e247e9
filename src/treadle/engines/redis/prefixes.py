"""The names of the Redis keys that hold priority queues and pipes. All of one structure's keys have the same prefix.

    <prefix><queue>                     zset  items, scored by priority
    <prefix>rpq|names                   set   queues that have items
    <prefix><pipe key>                  set   members
    <prefix>treadle|pipes               hash  pipe -> settings
    <prefix>treadle|claims|<pipe>       hash  id -> batch number and job key
    <prefix>treadle|claimed|<pipe>      hash  id -> msgpack array of members
    <prefix>treadle|staged              hash  'queue <queue>' or 'pipe <pipe>' -> its staged batch
                                              '' -> the last batch's number
                                              'large <queue>' -> 1, if the queue may hold an item over 8 KiB

On a single server, a namespace has one prefix. The default namespace's is empty, so its keys are those of rpq and
RPipe. On a cluster, a namespace has many prefixes, which spread its structures over the shards. Each is a hash tag,
and Redis uses only a key's first tag, so braces in a name make no difference. A structure therefore shares a slot with
the sets and hashes that list it, and one script can change them all.
"""

from zlib import crc32

DEFAULT_NAMESPACE = "treadle"
STAGED = b"treadle|staged"
_HASH_TAGS = 256


class KeyPrefixes:
    """The prefixes of one namespace's priority queues and pipes."""

    def __init__(self, namespace: str, *, sharded: bool) -> None:
        if sharded:
            self.all = [f"{{{namespace}/{number}}}".encode() for number in range(_HASH_TAGS)]
        else:
            self.all = [b"" if namespace == DEFAULT_NAMESPACE else f"{{}}{namespace}|".encode()]

    def of(self, name: bytes) -> bytes:
        """Return the prefix of the queue or pipe with this name."""
        return self.all[crc32(name) % len(self.all)]

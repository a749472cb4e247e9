"""Where priority queues and pipes live on Redis. A home is what all of their keys there start with.

    <home><queue>                       zset  items, scored by priority
    <home>rpq|names                     set   queues that have items
    <home><pipe key>                    set   members
    <home>treadle|pipes                 hash  pipe -> settings
    <home>treadle|claims|<pipe>         hash  id -> batch number and job key
    <home>treadle|claimed|<pipe>        hash  id -> msgpack array of members
    <home>treadle|staged                hash  'queue <queue>' or 'pipe <pipe>' -> its batch
                                              '' -> the last batch's number
                                              'large <queue>' -> 1, if the queue may hold an item over 8 KiB

The default namespace's home is empty, so its keys are those of rpq and RPipe. On a cluster there are many
homes, each a hash tag, which comes first and so overrules braces in names. A structure shares a slot with
its home's indexes, so every change is atomic there too.
"""

from zlib import crc32

DEFAULT_NAMESPACE = "treadle"
STAGED = b"treadle|staged"
_CLUSTER_HOMES = 256


class Homes:
    def __init__(self, namespace: str, *, sharded: bool) -> None:
        if sharded:
            self.all = [f"{{{namespace}/{number}}}".encode() for number in range(_CLUSTER_HOMES)]
        else:
            self.all = [b"" if namespace == DEFAULT_NAMESPACE else f"{{}}{namespace}|".encode()]

    def of(self, name: bytes) -> bytes:
        return self.all[crc32(name) % len(self.all)]

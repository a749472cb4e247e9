"""A loopback proxy that makes each round trip 2 ms longer: `slow_link.py PORT SERVER_PORT`.

Replies are held on timers, not in sleeps, so any number of them can be on their way at once.
"""

import asyncio
import selectors
import sys

DELAY = 0.002


async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
    later = asyncio.get_running_loop().call_later
    try:
        while data := await reader.read(2**20):
            if delay:
                later(delay, writer.write, data)
            else:
                writer.write(data)
    except ConnectionError:
        pass
    later(delay, writer.close)


async def serve(port: int, server_port: int) -> None:
    async def link(requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        replies, server = await asyncio.open_connection("127.0.0.1", server_port)
        await asyncio.gather(relay(requests, server, 0), relay(replies, client, DELAY))

    await (await asyncio.start_server(link, "127.0.0.1", port, backlog=1024)).serve_forever()


if __name__ == "__main__":
    # select() waits in microseconds, where epoll and libuv round to milliseconds.
    asyncio.SelectorEventLoop(selectors.SelectSelector()).run_until_complete(serve(*map(int, sys.argv[1:])))

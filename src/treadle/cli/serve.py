"""`treadle serve`: the HTTP API and the dashboard, with or without workers."""

import signal
import threading
from contextlib import ExitStack
from typing import Annotated

import typer

from treadle.cli import output
from treadle.cli.options import Namespace, Target, Url
from treadle.cli.target import load_app


def serve(
    target: Target = None,
    url: Url = None,
    namespace: Namespace = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 is any free port.")] = 8379,
    workers: Annotated[
        int,
        typer.Option(
            min=0, help="Also run this many jobs at once: the app's, or with no app the built-in tasks."
        ),
    ] = 0,
    token: Annotated[
        str | None,
        typer.Option(help="Ask every caller for it. By default $TREADLE_TOKEN, which `ps` cannot show."),
    ] = None,
    allowed_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Another name that the server is reached by. Repeatable."),
    ] = None,
) -> None:
    """Serve the HTTP API and the dashboard, until SIGTERM or Ctrl-C."""
    from treadle.service import Service
    from treadle.web.access import Access
    from treadle.web.server import Server
    from treadle.web.site import Site

    app = load_app(target, url, namespace)
    stopping = threading.Event()
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: stopping.set()))
        if workers and target is None:
            service = Service(host, port, workers, app=app, token=token, allowed_hosts=allowed_host)
            server = stack.enter_context(service).api_server
        else:
            site = Site(app, Access(app, token, allowed_host, bound_to=host))
            server = Server(site, host, port)
            if workers:
                site.problems = stack.enter_context(app.worker(concurrency=workers)).problems
            stack.callback(server.stop)
            server.start()
        assert server
        output.say(f"Serving {app.address} at {server.url}")
        stopping.wait()

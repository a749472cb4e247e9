"""`treadle serve`: the HTTP API and the dashboard, with or without workers."""

import logging
import signal
import threading
from contextlib import ExitStack

import click

from treadle.cli import options, output
from treadle.cli.command import TargetCommand
from treadle.cli.logs import LogFormat, set_up_logging
from treadle.cli.target import load_app


@click.command(cls=TargetCommand)
@click.option(
    "--host",
    metavar="HOST",
    default="127.0.0.1",
    help="The address to listen on. Any but loopback needs a token.",
)
@click.option(
    "--port", type=click.IntRange(0, 65_535), metavar="PORT", default=8379, help="0 is any free port."
)
@click.option(
    "--workers",
    type=click.IntRange(0),
    metavar="N",
    default=0,
    help="Also run this many jobs at once: the app's, or with no app the built-in tasks.",
)
@click.option(
    "--token",
    metavar="TOKEN",
    help="Ask every caller for it. By default $TREADLE_TOKEN, which `ps` cannot show.",
)
@click.option(
    "--allowed-host",
    "allowed_hosts",
    metavar="NAME",
    multiple=True,
    help="Another name that the server is reached by. Repeatable.",
)
@options.log_level
@options.log_format
def serve(
    target: str | None,
    url: str | None,
    namespace: str | None,
    host: str,
    port: int,
    workers: int,
    token: str | None,
    allowed_hosts: tuple[str, ...],
    log_level: str,
    log_format: LogFormat,
) -> None:
    """Serve the HTTP API and the dashboard, until SIGTERM or Ctrl-C."""
    from treadle.web.access import Access
    from treadle.web.server import Server
    from treadle.web.site import Site

    app = load_app(target, url, namespace)
    set_up_logging(log_level, log_format)
    logging.getLogger("uvicorn").setLevel(logging.WARNING)
    stopping = threading.Event()
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: stopping.set()))
        if workers and target is None:
            from treadle.service import Service

            service = Service(host, port, workers, app=app, token=token, allowed_hosts=allowed_hosts)
            server = stack.enter_context(service).api_server
        else:
            site = Site(app, Access(app, token, allowed_hosts, bound_to=host))
            server = Server(site, host, port)
            if workers:
                site.problems = stack.enter_context(app.worker(concurrency=workers)).problems
            stack.callback(server.stop)
            server.start()
        assert server
        output.say(f"Serving {app.address} at {server.url}")
        stopping.wait()

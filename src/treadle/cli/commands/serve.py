"""`treadle serve`: the HTTP API and the dashboard, with or without workers."""

import logging
import os
import signal
import threading
from contextlib import ExitStack

import click

from treadle.app import App
from treadle.cli.framework import options, output
from treadle.cli.framework.command import TargetCommand
from treadle.cli.startup.logs import LogFormat, set_up_logging
from treadle.cli.startup.target import Target, load_app
from treadle.model.errors import StoreError


@click.command(cls=TargetCommand)
@click.option("--host", metavar="HOST", default="127.0.0.1", help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    metavar="PORT",
    default=8379,
    help="The port. 0 picks a free one.",
)
@click.option(
    "--workers",
    type=click.IntRange(0),
    metavar="N",
    default=0,
    help="Also run a worker with this many slots. With no app, it runs the built-in tasks.",
)
@click.option(
    "--token",
    metavar="TOKEN",
    help="The token that callers must give. By default $TREADLE_TOKEN, which `ps` cannot show, or a random one.",
)
@click.option(
    "--read-token",
    metavar="TOKEN",
    envvar="TREADLE_READ_TOKEN",
    help="A second token, which can see everything and change nothing. By default $TREADLE_READ_TOKEN.",
)
@click.option(
    "--no-token",
    is_flag=True,
    help="Ask for no token, which lets in everyone on this machine. It needs a loopback address.",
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
    target: Target,
    host: str,
    port: int,
    workers: int,
    token: str | None,
    read_token: str | None,
    no_token: bool,
    allowed_hosts: tuple[str, ...],
    log_level: str,
    log_format: LogFormat,
) -> None:
    """Serve the HTTP API and the dashboard, until SIGTERM or Ctrl-C."""
    from treadle.compat.routes.tasks import FullSite
    from treadle.web import audit
    from treadle.web.access import Access, is_loopback
    from treadle.web.server import Server

    token_is_set = token is not None or bool(os.environ.get("TREADLE_TOKEN"))
    if no_token and token_is_set:
        raise click.UsageError("--no-token cannot be used with --token or $TREADLE_TOKEN.")
    if no_token and read_token is not None:
        raise click.UsageError("--no-token cannot be used with --read-token or $TREADLE_READ_TOKEN.")
    if no_token and not is_loopback(host):
        raise click.UsageError(f"--no-token is only for loopback, and other machines can reach {host}.")
    app = load_app(*target)
    set_up_logging(log_level, log_format)
    logging.getLogger("uvicorn").setLevel(logging.WARNING)
    audit.log.disabled = False  # An app's `dictConfig` disables every logger that it does not name.
    # A token that the user has set is never printed, since output often ends up in shared logs.
    login_query = ""
    if not (token_is_set or no_token):
        token = _generated_token(app)
        login_query = f"/?token={token}"
    stopping = threading.Event()
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: stopping.set()))
        if workers and target.spec is None:
            from treadle.service import Service

            service = Service(
                host, port, workers, app=app, token=token, read_token=read_token, allowed_hosts=allowed_hosts
            )
            server = stack.enter_context(service).api_server
        else:
            site = FullSite(app, Access(app, token, allowed_hosts, bound_to=host, read_token=read_token))
            server = Server(site, host, port)
            if workers:
                site.problems = stack.enter_context(app.worker(concurrency=workers)).problems
            stack.callback(server.stop)
            server.start()
        assert server
        output.say(f"Serving {app.address} at {server.url}{login_query}")
        if login_query:
            output.note("That link logs you in. Programs send its token as `Authorization: Bearer TOKEN`.")
        elif token_is_set:
            output.note("Log in with the token that you have set.")
        stopping.wait()


def _generated_token(app: App) -> str:
    """Return the token that is kept in the store, or a temporary token if the store fails.

    The dashboard is needed most when the store is full or unreachable, so the server must start even then.
    """
    from treadle.web.access import new_token, stored_token

    try:
        return stored_token(app)
    except StoreError as error:
        output.note(f"The token is for this run only, because it could not be stored: {error}")
        return new_token()

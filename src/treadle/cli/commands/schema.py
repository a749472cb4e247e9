"""`treadle schema`: print the SQL that sets a PostgreSQL database up."""

import click

from treadle.cli.framework.command import TargetCommand
from treadle.cli.startup.target import Target, load_app
from treadle.engines.postgres.schema import script_for


@click.command(cls=TargetCommand)
@click.option("--grant", "role", metavar="ROLE", help="Also give this role the rights that the app needs.")
def schema(target: Target, role: str | None) -> None:
    """Print the SQL that creates the app's schema in PostgreSQL. It connects to nothing."""
    spec, url, namespace = target
    click.echo(script_for(load_app(spec, url if spec else "memory://", namespace).namespace, role))

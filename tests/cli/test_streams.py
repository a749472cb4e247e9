"""`treadle streams`."""

import json
from datetime import date

from tests.support import drain


def test_a_stream_is_listed_restarted_from_a_typed_cursor_and_stopped(cli, tasks):
    opened_at = []

    @tasks.app.stream(into=tasks.add, name="days")
    def days(cursor: date | None):
        opened_at.append(cursor)
        yield 1

    drain(tasks.app)
    assert cli("streams", "tasks:app").out.splitlines()[1].split() == ["days", "finished", "1", "None"]
    assert "cursor" in cli("streams", "restart", "tasks:app", "days", "--cursor", "5").err
    assert cli("streams", "restart", "tasks:app", "days", "--cursor", '"2030-01-31"').code == 0
    assert json.loads(cli("streams", "tasks:app", "--json").out) == [
        {"name": "days", "state": "pending", "cursor": "2030-01-31", "jobs": 1, "error": None}
    ]
    assert cli("streams", "stop", "tasks:app", "days").code == 0 and days.info().state == "stopped"
    cli("streams", "restart", "tasks:app", "days")
    drain(tasks.app)
    assert opened_at == [None, date(2030, 1, 31)]
    assert "It has days" in cli("streams", "stop", "tasks:app", "dais").err

"""Priority queues and pipes over HTTP."""

import pytest

pytestmark = pytest.mark.parametrize("url", ["memory", "redis"], indirect=True)


def test_a_priority_queue(app, http, namespace):
    path = f"/api/v1/priority-queues/{namespace}%2Fbooks"
    assert http.post(f"{path}/push", json={"items": {"a": 200, "b": 5}}).json() == {"changed": 2}
    assert http.post(f"{path}/push", json={"items": ["a", "c"]}).json() == {"changed": 1}
    assert f"{namespace}/books" in http.get("/api/v1/priority-queues").json()
    assert http.get(f"{path}/items?count=2").json() == [
        {"item": "a", "priority": 200},
        {"item": "c", "priority": 100},
    ]
    assert http.get(f"{path}/peek").json() == ["a"]
    assert http.get(f"{path}/count?max_priority=100").json() == {"count": 2}
    assert http.get(f"{path}/pop").status_code == 405
    assert http.post(f"{path}/pop", json={"count": 2, "order": "asc"}).json() == ["b", "c"]
    assert app.priority_queue(f"{namespace}/books").peek(9) == ["a"]


def test_a_pipe_keeps_the_settings_that_it_was_filled_with(app, http, namespace):
    path, member = f"/api/v1/pipes/{namespace}", '{"type":"buy"}'
    message = {"receiver": {"name": "shop", "id": 1}, "action": {"type": "buy"}}
    assert (
        "index 1" in http.post(f"{path}/register-messages", json={"messages": [message, {}]}).json()["error"]
    )
    added = http.post(
        f"{path}/register-messages?prefix=p&states=packed&states=sent", json={"messages": [message]}
    )
    assert added.json() == {"changed": 1}
    assert http.post(f"{path}/1/next", json={"state": "collector"}).json() == [member]
    assert app.pipe(namespace, states=["packed", "sent"], prefix="p").members(1, "packed") == [member]
    http.post(f"{path}/1/states/sent", json={"member": "old"})
    assert http.post(f"{path}/1/merge", json={"sources": ["packed"], "target": "sent"}).json() == [
        "old",
        member,
    ]
    assert http.delete(f"{path}/1/states/packed").json() == {"changed": 1}
    assert http.post(f"{path}/1/move", json={"source": "sent", "target": "packed"}).json() == ["old", member]
    assert http.get(f"{path}/counts").json() == {"collector": 0, "packed": 2, "sent": 0}
    assert http.get(f"{path}/1/states/done").status_code == 400

    app.pipe(namespace, prefix="q").add(2, "done", "other")
    assert "Several pipes" in http.get(f"{path}/ids").json()["error"]
    assert http.get(f"{path}/2/states/done?prefix=q").json() == ["other"]

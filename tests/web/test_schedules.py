"""Schedules over HTTP."""

PATH = "/api/v1/schedules/tenant%2F7%20%231"


def test_a_schedule_from_start_to_end(app, http):
    added = http.put(PATH, json={"task": "add", "args": [2], "cron": "0 9 * * *", "tz": "Asia/Tokyo"}).json()
    assert (added["name"], added["args"], added["next_run"][10:]) == ("tenant/7 #1", [2], "T00:00:00Z")
    assert http.get("/api/v1/schedules").json() == [added] == [http.get(PATH).json()]
    assert http.post(f"{PATH}/pause", json={}).json()["next_run"] is None
    assert http.post(f"{PATH}/resume", json={}).json() == added
    assert app.job(http.post(f"{PATH}/run-now", json={}).json()["id"]).info().args == (2,)
    assert http.request("DELETE", PATH, json={}).json() == {"changed": 1}
    assert http.get(PATH).status_code == 404


def test_a_wrong_schedule_is_refused(app, http):
    for wrong in (
        {},
        {"cron": "soon"},
        {"every": 0},
        {"every": 5, "args": ["x"]},
        {"every": 5, "task": "ad"},
    ):
        assert http.put(PATH, json={"task": "add", "args": [1]} | wrong).status_code == 400
    assert app.schedules.list() == []

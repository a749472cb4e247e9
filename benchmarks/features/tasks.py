"""The app whose features are timed. Commands import it, so it imports nothing but Treadle."""

import treadle

app = treadle.App()


@app.task(name="echo")
def echo(number: int) -> int:
    return number


@app.task(name="total")
def total(numbers: list[int]) -> int:
    return sum(numbers)


@app.batch_task(name="save", size=100)
def save(numbers: list[int]) -> None:
    pass


def seed() -> None:
    """What there is to read."""
    echo.map(range(1000))
    echo.using(id="job").enqueue(1)
    echo.prepare(1).then(echo).then(echo.using(id="chain")).enqueue()
    app.store.set("key", "x" * 50)
    for number in range(10):
        app.schedules.add(f"yearly {number}", echo.prepare(number), cron="0 3 1 1 *")

"""What the shop's web requests send, on Treadle."""

from decimal import Decimal

import treadle
from examples.from_celery import shop
from examples.from_celery.with_treadle import app  # noqa: F401 - it adds the tasks, which can then be enqueued
from examples.from_celery.with_treadle.billing import add_tax, add_up, charge, price


def place_order(order_id: int) -> treadle.Job[Decimal]:
    shop.request_id.set(f"request-{order_id}")
    return charge.enqueue(order_id, shop.PRICES[order_id])


def quote(order_id: int) -> treadle.Job[Decimal]:
    return price.prepare(order_id).then(add_tax, percent=20).enqueue()


def revenue() -> treadle.Job[Decimal]:
    return treadle.gather(price.prepare(order_id) for order_id in shop.PRICES).then(add_up).enqueue()


if __name__ == "__main__":
    orders = [place_order(order_id) for order_id in shop.PRICES]
    print(*(job.result(timeout=60) for job in [*orders, quote(2), revenue()]))

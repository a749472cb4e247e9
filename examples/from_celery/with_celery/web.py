"""What the shop's web requests send, on Celery."""

import sys

from celery import chain, chord

from examples.from_celery import shop
from examples.from_celery.with_celery import app  # noqa: F401 - shared tasks use the app that was made last
from examples.from_celery.with_celery.billing import add_tax, add_up, charge, price


def place_order(order_id):
    shop.request_id.set(f"request-{order_id}")
    return charge.delay(order_id, shop.PRICES[order_id])


def quote(order_id):
    return chain(price.s(order_id), add_tax.s(percent=20)).delay()


def revenue():
    return chord(price.s(order_id) for order_id in shop.PRICES)(add_up.s())


if __name__ == "__main__":
    orders = [place_order(order_id) for order_id in shop.PRICES]
    if "--orders-only" in sys.argv:
        print(*(order.id for order in orders))
    else:
        print(*(result.get(timeout=60) for result in [*orders, quote(2), revenue()]))

"""The billing package's tasks, on Celery."""

from decimal import Decimal

from celery import shared_task
from sqlalchemy import delete
from sqlalchemy.orm import Session

from examples.from_celery import shop


@shared_task(name="billing.charge", bind=True, max_retries=5)
def charge(self, order_id, amount):
    if not shop.payment_has_cleared(order_id):
        raise self.retry(countdown=0.05)
    with Session(shop.engine) as session, session.begin():
        session.add(shop.Event(order_id=order_id, kind=f"charged {amount}"))
    email_customer.delay(order_id)
    return amount


@shared_task(
    name="billing.email_customer",
    autoretry_for=(ConnectionError,),
    max_retries=2,
    default_retry_delay=0.05,
    rate_limit="100/s",
)
def email_customer(order_id):
    shop.send_mail(order_id)
    with Session(shop.engine) as session, session.begin():
        session.add(shop.Event(order_id=order_id, kind="receipt sent"))


@shared_task(name="billing.price")
def price(order_id):
    return shop.PRICES[order_id]


@shared_task(name="billing.add_tax")
def add_tax(amount, percent):
    return round(amount * (100 + percent) / 100, 2)


@shared_task(name="billing.add_up")
def add_up(amounts):
    return sum(amounts, Decimal())


@shared_task(name="billing.tidy")
def tidy():
    with Session(shop.engine) as session, session.begin():
        return session.execute(delete(shop.Event).where(shop.Event.kind == "asked bank")).rowcount

"""The billing package's tasks, on Treadle. Each alias is the name that the task had on Celery."""

from collections.abc import Iterator
from decimal import Decimal

from sqlalchemy import delete
from sqlalchemy.orm import Session

import treadle
from examples.from_celery import shop

# Celery retries only what asks for it, so these tasks do the same.
tasks = treadle.Tasks(queue="billing", retries=0)


def open_session() -> Iterator[Session]:
    with Session(shop.engine) as session, session.begin():
        yield session


SESSION = treadle.Depends(open_session)


class PaymentPending(Exception):
    pass


@tasks.task(aliases=["billing.charge"], retry_on=PaymentPending, retries=5, backoff=treadle.constant(0.05))
def charge(order_id: int, amount: Decimal, session: Session = SESSION) -> Decimal:
    if not shop.payment_has_cleared(order_id):
        raise PaymentPending
    session.add(shop.Event(order_id=order_id, kind=f"charged {amount}"))
    session.commit()  # The receipt must not go out for a charge that is then rolled back.
    send_receipt.enqueue(order_id)
    return amount


@tasks.task(
    aliases=["billing.email_customer"],
    retry_on=ConnectionError,
    retries=2,
    backoff=treadle.constant(0.05),
    limit=treadle.Limit(rate="100/s"),
)
def send_receipt(order_id: int, session: Session = SESSION) -> None:
    shop.send_mail(order_id)
    session.add(shop.Event(order_id=order_id, kind="receipt sent"))


@tasks.task(aliases=["billing.price"])
def price(order_id: int) -> Decimal:
    return shop.PRICES[order_id]


@tasks.task(aliases=["billing.add_tax"])
def add_tax(amount: Decimal, percent: int) -> Decimal:
    return round(amount * (100 + percent) / 100, 2)


@tasks.task(aliases=["billing.add_up"])
def add_up(amounts: list[Decimal]) -> Decimal:
    return sum(amounts, Decimal())


@tasks.task(aliases=["billing.tidy"])
def tidy(session: Session = SESSION) -> int:
    return session.execute(delete(shop.Event).where(shop.Event.kind == "asked bank")).rowcount

"""What both versions share: the shop's database, its request id, and stand-ins for two outside services."""

import os
from contextvars import ContextVar
from decimal import Decimal

from sqlalchemy import create_engine, func, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

PRICES = {1: Decimal("10.00"), 2: Decimal("24.50"), 3: Decimal("5.50")}
BAD_ADDRESS = 3  # The receipt of this order can never be sent.

engine = create_engine(os.environ["SHOP_DATABASE"])
request_id: ContextVar[str] = ContextVar("request_id", default="none")


class Base(DeclarativeBase):
    pass


class Event(Base):
    __tablename__ = "events"

    id: Mapped[int] = mapped_column(primary_key=True)
    order_id: Mapped[int]
    kind: Mapped[str]
    request_id: Mapped[str] = mapped_column(default=lambda: request_id.get())


def record(order_id: int, kind: str) -> int:
    """Store an event at once, and return how many of its kind the order now has."""
    with Session(engine) as session, session.begin():
        session.add(Event(order_id=order_id, kind=kind))
        return session.scalar(select(func.count()).where(Event.order_id == order_id, Event.kind == kind))


def payment_has_cleared(order_id: int) -> bool:
    """Ask the bank, which says yes the second time."""
    return record(order_id, "asked bank") > 1


def send_mail(order_id: int) -> None:
    """Call the mail service, which always fails the first time."""
    if record(order_id, "called mail service") == 1 or order_id == BAD_ADDRESS:
        raise ConnectionError("The mail service hung up.")


if __name__ == "__main__":
    Base.metadata.drop_all(engine)
    Base.metadata.create_all(engine)

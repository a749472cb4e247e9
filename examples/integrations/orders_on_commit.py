"""Only the order that is committed gets shipped: `python examples/integrations/orders_on_commit.py`."""

from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import treadle
from treadle.integrations.sqlalchemy import enqueue_on_commit

app = treadle.App()
engine = create_engine("sqlite:///orders.db")


class Base(DeclarativeBase): ...


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    item: Mapped[str]


@app.task
def ship(order_id: int) -> None:
    with Session(engine) as session:
        print("Shipping", session.get(Order, order_id).item)


def place_order(session: Session, item: str) -> None:
    session.add(order := Order(item=item))
    session.flush()
    enqueue_on_commit(session, ship.prepare(order.id))


if __name__ == "__main__":
    Base.metadata.create_all(engine)
    with Session(engine) as session:
        place_order(session, "coffee")
        session.rollback()
        place_order(session, "tea")
        session.commit()
    app.worker().run(burst=True)

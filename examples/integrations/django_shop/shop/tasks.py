from django.db import transaction

from shop.models import Order

try:
    from django.tasks import task
except ImportError:  # Django 5.2
    from django_tasks import task


@task
def ship(order_id: int) -> None:
    Order.objects.filter(id=order_id).update(shipped=True)
    print("Shipped", Order.objects.get(id=order_id).item)


@transaction.atomic
def place_order(item: str) -> None:
    ship.enqueue(Order.objects.create(item=item).id)  # stored once the order is committed

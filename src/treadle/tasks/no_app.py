"""What the tasks of a `Tasks` have in place of an app, until one adds them."""

from collections.abc import Callable
from typing import Any, NoReturn

from msgspec import Struct, structs

from treadle.model.errors import InvalidOption


class NoApp:
    """Stands in for a client, and refuses every use of a store.

    It also notes what is made from the tasks meanwhile, as by a `using` or a `prepare` at the top of a module.
    """

    def __init__(self) -> None:
        self._made: list[tuple[Any, Callable[[], Any]]] = []

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise self.refusal()

    @staticmethod
    def refusal() -> InvalidOption:
        return InvalidOption(
            "The task is in a treadle.Tasks that no app has added. Call app.add(tasks) first."
        )

    def note(self, made: Any, remake: Callable[[], Any]) -> None:
        self._made.append((made, remake))

    def remake_all(self) -> None:
        """Update each noted object in place, now that its task has an app and that app's defaults."""
        for old, remake in self._made:
            new = remake()
            if isinstance(old, Struct):
                for name, value in structs.asdict(new).items():
                    structs.force_setattr(old, name, value)
            else:
                vars(old).update(vars(new))

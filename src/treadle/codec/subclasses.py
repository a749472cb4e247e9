"""Keeps the class of a lookalike or a secret when an annotation names that very class, as in `Counter[str]`."""

from typing import Any

from treadle.codec import arrays, lookalikes
from treadle.codec.errors import UnstorableType, full_name, how_to_register
from treadle.codec.models import Model, Tagger
from treadle.codec.secrets import secret_base


class SubclassModel(Model):
    """A class that is stored as its standard type `base`, and is rebuilt by calling it with that."""

    def __init__(self, cls: type[Any], base: type) -> None:
        super().__init__(cls)
        self.name = f"{cls.__name__}({base.__name__})"  # It must not take the name of a stored model.
        self.base = base

    def parts(self, value: Any, tagger: Tagger, depth: int) -> list[Any]:
        plain = lookalikes.to_base(value, self.base)
        if not self._comes_back(value, plain):
            raise UnstorableType(
                f"This {full_name(self.cls)} cannot be stored, since its class does not rebuild it from a plain "
                f"{self.base.__name__}. Annotate it as {self.base.__name__}, or call {how_to_register(self.cls)}."
            )
        return [tagger.tag(plain, depth)]

    def _comes_back(self, value: Any, plain: Any) -> bool:
        try:
            copy = self.rebuild(plain)
        except Exception:  # The constructor takes something else.
            return False
        if arrays.is_array_class(self.base):
            return bool(arrays.to_plain(lookalikes.to_base(copy, self.base)) == arrays.to_plain(plain))
        sent, arriving = ((each, lookalikes.attributes_of(each, self.base)) for each in (value, copy))
        return type(copy) is self.cls and all(map(lookalikes.are_equal, sent, arriving))

    def rebuild(self, content: Any) -> Any:
        return self.cls(content)


class SecretModel(SubclassModel):
    """A subclass of a secret. It is stored as a secret, so a reader that lacks the class still masks it."""

    def parts(self, value: Any, tagger: Tagger, depth: int) -> list[Any]:
        return [tagger.tag(self.base(value.get_secret_value()), depth)]

    def rebuild(self, content: Any) -> Any:
        return self.cls(content.get_secret_value())


def subclass_model_of(cls: type) -> SubclassModel | None:
    """Return the model for a subclass of a storable type, or None if the class is not one."""
    if base := secret_base(cls):
        return None if base is cls else SecretModel(cls, base)
    base = lookalikes.base_of(cls)
    return SubclassModel(cls, base) if base and cls.__module__ != "collections.abc" else None

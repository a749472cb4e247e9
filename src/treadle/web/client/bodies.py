"""Writes the body of a request as JSON, from which the server rebuilds values by the task's annotations."""

import json
from contextlib import suppress
from typing import Any

import msgspec

from treadle.codec import lookalikes
from treadle.codec.jsonable import is_plain_numpy, strictly_jsonable
from treadle.codec.models import PydanticModel, cached_model_of, holds_secret
from treadle.codec.registered import registration_for
from treadle.model.errors import UnstorableValue


def encode_body(body: object) -> str:
    try:
        return json.dumps(msgspec.to_builtins(body, enc_hook=_plain), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise UnstorableValue(f"The value cannot be sent as JSON: {error}") from None


def _plain(value: Any) -> Any:
    """Return simpler data for a value of a type that msgspec does not know."""
    kind: Any = type(value)
    if registration := registration_for(value):
        return registration.to_plain(value)
    if holds_secret(value):
        raise ValueError(
            "JSON cannot mark a secret as one. Send its get_secret_value(), to a server "
            "whose task annotates that parameter or field as a secret."
        )
    if isinstance(model := cached_model_of(kind), PydanticModel):
        return _dumped(model, value)
    if is_plain_numpy(value):
        return value.tolist()
    if base := lookalikes.base_of(kind):
        return lookalikes.to_base(value, base)
    return strictly_jsonable(value)


def _dumped(model: PydanticModel, value: Any) -> Any:
    """Return a pydantic model as JSON data that the server's validation turns into an equal model."""
    for by_alias in (True, False):  # The aliases for writing need not be those for reading.
        with suppress(ValueError):
            plain = value.model_dump(mode="json", round_trip=True, by_alias=by_alias)
            if model.parse(plain) == value:
                return plain
    raise ValueError(f"this {model.name} cannot be read back from its own JSON. Send a dict of its fields.")

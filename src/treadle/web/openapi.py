"""The OpenAPI document, built from the routes' own types.

A handler that makes its own Response describes it as `Annotated[Response, TYPE, *OTHER_STATUSES]`, where
TYPE is that of its JSON, or a media type.
"""

import inspect
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any, get_args

import msgspec
from starlette.responses import Response

from treadle.web.routing import Endpoint, Routes
from treadle.web.schemas import Error


class _Schemas:
    """Hands out empty schemas and fills them at the end, so that types share their components."""

    def __init__(self) -> None:
        self._wanted: list[tuple[Any, dict[str, Any]]] = []

    def of(self, kind: Any, **extra: Any) -> dict[str, Any]:
        self._wanted.append((kind, extra))
        return extra

    def content(self, kind: Any) -> dict[str, Any]:
        if isinstance(kind, str):
            return {kind: {"schema": {"type": "string"}}}
        return {"application/json": {"schema": self.of(kind)}}

    def fill(self) -> dict[str, Any]:
        kinds = [kind for kind, _ in self._wanted]
        schemas, components = msgspec.json.schema_components(
            kinds, ref_template="#/components/schemas/{name}"
        )
        for (_, blank), schema in zip(self._wanted, schemas, strict=True):
            blank.update(schema)
        return components


def describe(groups: Iterable[Routes]) -> dict[str, Any]:
    schemas = _Schemas()
    paths: dict[str, dict[str, Any]] = {}
    for group in groups:
        for endpoint in group.endpoints if group.title else ():
            operation = _operation(endpoint, schemas) | {"tags": [group.title]}
            paths.setdefault(endpoint.plain_path, {})[endpoint.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "Treadle", "version": version("treadle")},
        "paths": paths,
        "security": [{"token": []}, {}],
        "components": {
            "schemas": schemas.fill(),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(endpoint: Endpoint, schemas: _Schemas) -> dict[str, Any]:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": schemas.of(kind)}
        for name, kind in endpoint.in_path.items()
    ]
    for field in msgspec.structs.fields(endpoint.fields.kind) if endpoint.fields else ():
        default = {} if field.default in (msgspec.NODEFAULT, None) else {"default": field.default}
        schema = schemas.of(_without_none(field.type), **default)
        parameters.append({"name": field.name, "in": "query", "required": field.required, "schema": schema})
    parts = get_args(endpoint.returns)
    kind, *statuses = parts[1:] if parts and parts[0] is Response else [endpoint.returns]
    refusal = {"description": "The cause of the refusal.", "content": schemas.content(Error)}
    answers = {
        str(status): {"description": "The answer.", "content": schemas.content(kind)}
        for status in (200, *statuses)
    }
    operation: dict[str, Any] = {
        "operationId": endpoint.handler.__name__,
        "summary": inspect.getdoc(endpoint.handler),
        "parameters": parameters,
        "responses": answers | {"4XX": refusal, "5XX": refusal},
    }
    if endpoint.body:
        operation["requestBody"] = {"required": True, "content": schemas.content(endpoint.body.type)}
    return operation


def _without_none(kind: Any) -> Any:
    """Remove None from an optional type. A query string has no null, so such a parameter is just left out."""
    parts = get_args(kind)
    return parts[0] if parts[1:] == (type(None),) else kind

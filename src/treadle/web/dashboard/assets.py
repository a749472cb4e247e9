"""Serves the stylesheets, scripts and icon. Their path holds a hash of their content, so browsers can cache them."""

from functools import cache
from hashlib import sha256
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.responses import Response

from treadle.web.routing import Routes
from treadle.web.site import Site

routes = Routes()

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@cache
def files() -> dict[str, bytes]:
    found = sorted(Path(__file__).with_name("static").iterdir())
    return {file.name: file.read_bytes() for file in found if file.suffix in _TYPES}


@cache
def version() -> str:
    return sha256(b"".join(files().values())).hexdigest()[:10]


@routes.get("/assets/{wanted}/{name}")
async def asset(site: Site, wanted: str, name: str) -> Response:
    if name not in files():
        raise HTTPException(404, "The dashboard has no such file.")
    # During a rolling upgrade, another server's page may ask this one for files that it does not have.
    caching = "private, max-age=31536000, immutable" if wanted == version() else "no-store"
    return Response(files()[name], 200, {"cache-control": caching}, _TYPES[Path(name).suffix])

"""The HTTP API, as an ASGI app to serve or to mount."""

from treadle.web.application import create_app

__all__ = ["create_app"]

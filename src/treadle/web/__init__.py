"""The HTTP API, as an ASGI app to serve or to mount."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from treadle.asgi import create_app
else:

    def __getattr__(name: str) -> object:
        """Import `create_app` at its first use, so that importing `treadle.web.client` loads no server code."""
        if name != "create_app":
            raise AttributeError(f"module 'treadle.web' has no attribute {name!r}")
        from treadle.asgi import create_app

        return create_app


__all__ = ["create_app"]

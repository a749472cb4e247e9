"""Logging a browser in and out. It trades the token, from a form or a link, for a session's cookie."""

import hmac
from contextlib import suppress
from html import escape

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from treadle.model.errors import StoreError
from treadle.web.access import Access
from treadle.web.paths import url_of
from treadle.web.routing import Routes
from treadle.web.sessions import SESSION_SECONDS
from treadle.web.site import Site

routes = Routes()

OPEN_TO_ALL = ("/login", "/login.css")

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Log in · Treadle</title>
<link rel="stylesheet" href="{root}/login.css">
<form method="post" action="{root}/login">
  <h1>Treadle</h1>
  <label for="token">Token</label>
  <input id="token" name="token" type="password" autocomplete="current-password" required autofocus>
  <input name="next" type="hidden" value="{next}">
  <p role="status">{hint}</p>
  <button>Log in</button>
</form>
</html>
"""
_STYLE = """
html { color-scheme: light dark; font: 1rem/1.5 system-ui, sans-serif }
form { display: grid; gap: .5rem; max-width: 22rem; margin: 20vh auto 0; padding: 1rem }
h1, p { margin: 0 0 .5rem }
p { font-size: .875rem; opacity: .8 }
input, button { font: inherit; padding: .5rem .75rem; border: 1px solid #8888; border-radius: .4rem }
button { background: #2563eb; border: 0; color: white; cursor: pointer }
"""
_HINT = "Enter the token that was set for this server. If none was, the server printed one when it started."


class Login(Struct):
    token: str = ""
    next: str = "/"


class Logout(Struct):
    pass


def login_page(request: Request, next: str, hint: str = _HINT, status: int = 401) -> Response:
    page = _PAGE.format(root=escape(url_of(request, "")), next=escape(next), hint=escape(hint))
    return HTMLResponse(page, status, {"www-authenticate": "Bearer"})


@routes.get("/login.css")
async def login_style(site: Site) -> Response:
    return Response(_STYLE, media_type="text/css")


@routes.post("/login")
async def log_in(site: Site, request: Request, form: Login) -> Response:
    _refuse_under_auth(site)
    return await start_session(site.access, request, form)


@routes.post("/logout")
async def log_out(site: Site, request: Request, form: Logout) -> Response:
    _refuse_under_auth(site)
    sessions = await site.access.sessions()
    if session_id := request.cookies.get(sessions.cookie_name):
        await sessions.end(session_id)
    response = RedirectResponse(url_of(request, "/"), 303)
    response.delete_cookie(sessions.cookie_name, path=url_of(request, "/"))
    return response


async def start_session(access: Access, request: Request, login: Login) -> Response:
    """Check the token and send the browser on with its cookie, or else show the login form again."""
    if not hmac.compare_digest(login.token.strip().encode(), (await access.atoken()).encode()):
        return login_page(request, login.next, "That token is wrong.")
    sessions = await access.sessions()
    if replaced := request.cookies.get(sessions.cookie_name):
        with suppress(StoreError):
            await sessions.end(replaced)  # a later logout could no longer reach it
    is_ours = login.next[:1] == "/" and login.next[1:2] not in ("/", "\\") and login.next.isprintable()
    response = RedirectResponse(url_of(request, login.next if is_ours else "/"), 303)
    # A form sends its Origin. A link does not, so there a proxy has to say what the browser speaks.
    scheme = request.headers.get("origin") or request.headers.get("x-forwarded-proto") or request.url.scheme
    response.set_cookie(
        sessions.cookie_name,
        await sessions.start(),
        SESSION_SECONDS,
        path=url_of(request, "/"),
        secure=scheme.startswith("https"),
        httponly=True,
    )
    return response


def _refuse_under_auth(site: Site) -> None:
    if site.access.auth:
        raise HTTPException(404, "Logging in is up to the app that this one is mounted in.")

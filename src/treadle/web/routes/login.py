"""Logging a browser in: it trades the token for a signed cookie."""

import hmac
from html import escape

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from treadle.web.access import LOGIN_SECONDS, cookie_name, new_cookie
from treadle.web.paths import url_of
from treadle.web.routing import Routes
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
_HINT = "It is the server's token= or TREADLE_TOKEN. If neither is set, it is in the server's log."


class Login(Struct):
    token: str = ""
    next: str = "/"


class Logout(Struct):
    pass


def login_page(request: Request, next: str, hint: str = _HINT) -> Response:
    page = _PAGE.format(root=escape(url_of(request, "")), next=escape(next), hint=escape(hint))
    return HTMLResponse(page, 401, {"www-authenticate": "Bearer"})


@routes.get("/login.css")
async def login_style(site: Site) -> Response:
    return Response(_STYLE, media_type="text/css")


@routes.post("/login")
async def log_in(site: Site, request: Request, form: Login) -> Response:
    token = await _token_of(site)
    if not hmac.compare_digest(form.token.strip().encode(), token.encode()):
        return login_page(request, form.next, "That token is wrong.")
    is_ours = form.next[:1] == "/" and form.next[1:2] not in ("/", "\\") and form.next.isprintable()
    response = RedirectResponse(url_of(request, form.next if is_ours else "/"), 303)
    response.set_cookie(
        cookie_name(token),
        new_cookie(token),
        LOGIN_SECONDS,
        path=url_of(request, "/"),
        secure=request.headers["origin"].startswith("https:"),
        httponly=True,
    )
    return response


@routes.post("/logout")
async def log_out(site: Site, request: Request, form: Logout) -> Response:
    response = RedirectResponse(url_of(request, "/"), 303)
    response.delete_cookie(cookie_name(await _token_of(site)), path=url_of(request, "/"))
    return response


async def _token_of(site: Site) -> str:
    if site.access.auth:
        raise HTTPException(404, "Logging in is up to the app that this one is mounted in.")
    return await site.access.atoken()

"""Logs a browser in and out. A login exchanges a token, from a form or a link, for a session's cookie."""

from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from treadle.model.errors import StoreError
from treadle.web.access import Access
from treadle.web.dashboard import assets
from treadle.web.dashboard.rendering import login_page
from treadle.web.paths import url_of
from treadle.web.routing import Routes
from treadle.web.sessions import SESSION_SECONDS
from treadle.web.site import Site

routes = Routes()

_LOGGED_OUT = "Nothing was changed, because you were logged out. Log in, and then press the button again."


@routes.get("/login.css")
async def login_style(site: Site) -> Response:
    return Response(assets.files()["login.css"], media_type="text/css")


@routes.get("/login")
async def login_form(site: Site, request: Request, next: str = "/", after_action: bool = False) -> Response:
    """Show the form. `after_action` says that the browser was sent here by pressing a button while logged out."""
    _refuse_under_auth(site)
    if site.access.trusts(request.scope, dict(request.scope["headers"])):
        return RedirectResponse(url_of(request, "/"), 303)
    return login_page(request, next, _LOGGED_OUT if after_action else "", 200)


@routes.add("POST", "/login", "form")
async def log_in(site: Site, request: Request, token: str = "", next: str = "/") -> Response:
    _refuse_under_auth(site)
    return await start_session(site.access, request, token, next)


@routes.add("POST", "/logout", "form")
async def log_out(site: Site, request: Request) -> Response:
    _refuse_under_auth(site)
    sessions = await site.access.sessions()
    if session_id := request.cookies.get(sessions.cookie_name):
        await sessions.end(session_id)
    response = RedirectResponse(url_of(request, "/"), 303)
    response.delete_cookie(sessions.cookie_name, path=url_of(request, "/"))
    return response


async def start_session(access: Access, request: Request, token: str, next: str = "/") -> Response:
    """Check the token and send the browser on with its cookie, or else show the login form again."""
    if (role := await access.role_of_token(token.encode())) is None:
        return login_page(request, next, "That token is wrong.")
    sessions = await access.sessions()
    if replaced := request.cookies.get(sessions.cookie_name):
        with suppress(StoreError):
            await sessions.end(replaced)  # Its cookie is about to be replaced, so no logout could end it.
    is_ours = next[:1] == "/" and next[1:2] not in ("/", "\\") and next.isprintable()
    response = RedirectResponse(url_of(request, next if is_ours else "/"), 303)
    # A form's Origin shows whether the browser uses HTTPS. A link sends no Origin, so a proxy has to tell.
    scheme = request.headers.get("origin") or request.headers.get("x-forwarded-proto") or request.url.scheme
    response.set_cookie(
        sessions.cookie_name,
        await sessions.start(role),
        SESSION_SECONDS,
        path=url_of(request, "/"),
        secure=scheme.startswith("https"),
        httponly=True,
    )
    return response


def _refuse_under_auth(site: Site) -> None:
    if site.access.auth:
        raise HTTPException(404, "Logging in is up to the app that this one is mounted in.")

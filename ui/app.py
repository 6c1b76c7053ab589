"""The ASGI app that gunicorn runs."""

from http import HTTPStatus

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from squall.cluster.host.gunicorn_process import served_settings
from squall.stream.errors import SquallError
from squall.ui.api import actions, log_viewer, rest, stored, visualization
from squall.ui.client import NimbusDownError, NotFoundError
from squall.ui.guard import Guard
from squall.ui.pages import live
from squall.ui.pages import routes as pages
from squall.ui.pages import stored as stored_pages
from squall.ui.prometheus import routes as monitoring

_APIS = actions, rest, stored, visualization, log_viewer


async def _on_error(request: Request, error: Exception) -> Response:
    path = request.url.path
    is_page = path == "/" or (path.endswith(".html") and not path.startswith("/api/"))
    text, headers = str(error), None
    is_refusal = isinstance(error, SquallError) and not isinstance(error, NimbusDownError)
    if is_page and is_refusal and (ended := await pages.ended_page(request)):
        return ended
    if isinstance(error, HTTPException):
        status, text, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, ClientDisconnect):
        status, text = 400, "The request ended before its body did"
    elif isinstance(error, NimbusDownError):
        status = 503
    elif isinstance(error, SquallError):  # Storm's API says 500 for whatever Nimbus refuses
        status = 500 if not is_page else 404 if isinstance(error, NotFoundError) else 400
    else:
        status, text = 500, f"Internal error, which the UI has logged: {error!r}"
    if is_page:
        return pages.render(request, "error", status, code=status, message=text)
    name = "Server Error" if status == 500 else HTTPStatus(status).phrase
    return JSONResponse({"error": f"{status} {name}", "errorMessage": text}, status, headers)


def create() -> ASGIApp:
    settings = served_settings()
    app = Starlette(
        routes=[
            *pages.routes,
            *live.routes,
            *monitoring.routes,
            *stored_pages.routes,
            Mount("/api/v1", routes=[route for each in _APIS for route in each.routes]),
            Mount("/static", StaticFiles(packages=[("squall.ui", "static")], follow_symlink=True)),
        ],
        exception_handlers=dict.fromkeys(
            (HTTPException, ClientDisconnect, SquallError, Exception), _on_error
        ),
    )
    app.state.settings = settings
    return Guard(app, [settings.hostname or "", *settings.ui_hosts], settings.ui_token)

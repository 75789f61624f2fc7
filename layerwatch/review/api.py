"""The console's web application: each monitor under /m/NAME/, and at the root the only one or a list."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from jinja2 import Environment, PackageLoader
from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response
from starlette.staticfiles import StaticFiles

from layerwatch.errors import InputError, ServiceError
from layerwatch.review import alerts
from layerwatch.review.monitor import Monitor
from layerwatch.review.overview import point
from layerwatch.review.overview_routes import overview_routes
from layerwatch.review.periods import newest
from layerwatch.review.queue_routes import queue_routes
from layerwatch.review.responses import json_response, signed_in
from layerwatch.review.training import training_routes


def application(monitors: Sequence[Monitor]) -> FastAPI:
    app, is_shared = _app(), len(monitors) > 1
    metrics = _AllMetrics(monitors)

    @app.get("/healthz")
    def get_health() -> Response:
        return Response("ok\n", media_type="text/plain")

    @app.get("/metrics")
    def get_metrics() -> Response:
        return Response(generate_latest(metrics), media_type="text/plain; version=0.0.4")

    @app.get("/api/monitors")
    def get_monitors(request: Request, incident: str = "", surge: str = "") -> Response:
        rows = [_row(monitor, incident, surge) for monitor in monitors]
        return json_response({"monitors": rows, "user": signed_in(request)})

    @app.get("/m/{folder}")
    def add_slash(folder: str) -> Response:
        return RedirectResponse(f"./{quote(folder, safe='')}/")  # relative, since a proxy may add a prefix

    sites = {
        f"/m/{monitor.folder}": _site(
            "index.html",
            queue_routes(monitor.store, monitor.listed, monitor.settings.profile, monitor.explainer),
            overview_routes(monitor, is_shared),
            training_routes(monitor.store),
        )
        for monitor in monitors
    }
    sites["/"] = _site("monitors.html") if is_shared else next(iter(sites.values()))
    for path, site in sites.items():
        app.mount(path, site)
    return app


def _app() -> FastAPI:
    app = FastAPI(openapi_url=None)  # its documentation pages would load scripts from elsewhere
    for error in (InputError, ServiceError, HTTPException, RequestValidationError):
        app.add_exception_handler(error, _explain_error)
    return app


def _site(template: str, *routers: APIRouter) -> FastAPI:
    """A page with its files and routes, all of which it names by relative addresses."""
    site = _app()
    page = Environment(loader=PackageLoader("layerwatch.review", "pages")).get_template(template).render()
    for router in routers:
        site.include_router(router)
    site.add_api_route("/", lambda: Response(page, media_type="text/html"))
    site.mount("/", StaticFiles(directory=Path(__file__).with_name("static")))
    return site


def _row(monitor: Monitor, incident: str, surge: str) -> dict[str, object]:
    """`has_alert` says whether an alert's link is for this monitor. A failing store hides no other."""
    row: dict[str, object] = {"monitor": monitor.settings.name, "path": f"m/{quote(monitor.folder)}/"}
    try:
        with monitor.store.reading() as database:
            last = newest(database)
            alert = alerts.card(database, "incidents", incident) or alerts.card(database, "surges", surge)
        return row | monitor.status() | {"newest": last and point(last), "has_alert": alert is not None}
    except ServiceError as error:
        return row | {"failure": str(error)}


class _AllMetrics(Collector):
    """Prometheus wants each family once, with the samples of all monitors."""

    def __init__(self, monitors: Sequence[Monitor]) -> None:
        self._monitors = monitors

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for monitor in self._monitors:
            for family in monitor.metrics.registry.collect():
                first = families.setdefault(family.name, family)
                if first is not family and family.name.startswith("layerwatch_"):  # the rest is the process's
                    first.samples += family.samples
        return families.values()


def _explain_error(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return json_response({"error": error.detail}, error.status_code)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:])) or "the body"
        return json_response({"error": f"{place!a:.80}: {first['msg']}."}, 400)
    return json_response({"error": str(error)}, 400 if isinstance(error, InputError) else 503)

"""Installs objects in Grafana. Each has a fixed UID, so installing again updates it in place."""

import copy
import hashlib
import html
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

from grafana_client.api import GrafanaApi
from grafana_client.client import GrafanaException
from niquests import RequestException

from layerwatch.errors import InputError, ServiceError


class Grafana:
    def __init__(self, url: str, token: str | None) -> None:
        """Without a token, a user and password in the URL are used. Neither is ever shown."""
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError:
            raise InputError("grafana.url is not a valid URL.") from None
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InputError("grafana.url must start with http:// or https:// and a host.")
        if token is not None and not (token.strip().isascii() and token.strip().isprintable()):
            raise InputError("grafana.token holds characters that no token has.")
        login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
        prefix = parts.path.strip("/")
        self._origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        # Not from_url(), which would fall back on admin:admin.
        self._api = GrafanaApi(
            token.strip() if token else login,
            protocol=parts.scheme,
            host=f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname,
            port=port,
            url_path_prefix=f"{prefix}/" if prefix else "",
            timeout=30,
        )

    def has_datasource(self, uid: str) -> bool:
        return self._find(self._api.datasource.get_datasource_by_uid, uid) is not None

    def put_datasource(self, uid: str, prometheus_url: str) -> None:
        sources = self._api.datasource
        if (existing := self._find(sources.get_datasource_by_uid, uid)) is None:
            new = {"uid": uid, "name": uid, "type": "prometheus", "access": "proxy", "url": prometheus_url}
            self._call(sources.create_datasource, new)
        elif existing.get("url") != prometheus_url:  # the rest may have been set up by hand
            self._call(sources.update_datasource_by_uid, uid, existing | {"url": prometheus_url})

    def put_folder(self, title: str) -> str:
        """Returns its UID. A folder of that title is used, whoever made it."""
        for folder in self._call(self._api.folder.get_all_folders):
            if folder["title"] == title:
                return str(folder["uid"])
        uid = _uid(f"folder {title}")
        if self._find(self._api.folder.get_folder, uid) is None:  # it may have been renamed or moved
            self._call(self._api.folder.create_folder, title, uid)
        return uid

    def put_dashboard(self, dashboard: Mapping[str, Any], folder: str, datasource: str) -> str:
        """Returns its address."""
        dashboard = copy.deepcopy(dashboard)
        for variable in dashboard["templating"]["list"]:
            if variable["type"] == "datasource":
                variable["current"] = {"text": datasource, "value": datasource}
        request = {"dashboard": dashboard, "folderUid": folder, "overwrite": True, "message": "layerwatch"}
        return f"{self._origin}{self._call(self._api.dashboard.update_dashboard, request)['url']}"

    def put_alert_rule(self, rule: Mapping[str, Any], group: str, folder: str, datasource: str) -> None:
        """Install a Prometheus alerting rule as one that Grafana evaluates."""
        rules, uid = self._api.alertingprovisioning, _uid(f"rule {rule['alert']}")
        query = {"refId": "A", "expr": rule["expr"], "instant": True, "range": False}
        # A Prometheus rule fires for each series that it returns, even one whose value is 0.
        condition = {"refId": "B", "type": "math", "expression": "is_number($A) || is_nan($A) || is_inf($A)"}
        body = {
            "uid": uid,
            "orgID": 1,  # required, but Grafana takes the caller's
            "folderUID": folder,
            "ruleGroup": group,
            "title": rule["alert"],
            "condition": "B",
            "data": [
                _step(query, "prometheus", datasource, 600),
                _step(condition, "__expr__", "__expr__", 0),
            ],
            "for": rule.get("for", "0s"),
            "noDataState": "OK",
            "execErrState": "Error",
            "labels": rule["labels"],
            "annotations": rule["annotations"],
        }
        if (existing := self._find(rules.get_alertrule, uid)) is None:
            self._call(rules.create_alertrule, body, disable_provenance=True)
        else:
            kept = {key: existing[key] for key in ("isPaused", "notification_settings") if existing.get(key)}
            self._call(rules.update_alertrule, uid, body | kept, disable_provenance=True)

    def put_annotation(
        self, key: str, tags: Sequence[str], start: int, end: int, lines: Sequence[str]
    ) -> None:
        """Add the annotation that has the tag `key`, or replace it. It belongs to no one dashboard."""
        annotations = self._api.annotations
        # Grafana shows the text as HTML.
        body: dict[str, Any] = {
            "time_from": start,
            "time_to": end,
            "tags": [*tags, key],
            "text": "<br>".join(map(html.escape, lines)),
        }
        if existing := self._call(annotations.find_annotations, tags=[key], ann_type="annotation", limit=1):
            self._call(annotations.update_annotation, existing[0]["id"], **body)
        else:
            self._call(annotations.add_annotation, panel_id=0, **body)

    def _find(self, get: Callable[[str], Any], uid: str) -> Any:
        return self._call(get, uid, may_be_missing=True)

    def _call(
        self, method: Callable[..., Any], *args: Any, may_be_missing: bool = False, **options: Any
    ) -> Any:
        try:
            answer = method(*args, **options)
        except GrafanaException as error:
            if error.status_code == 404 and may_be_missing:
                return None
            if error.status_code in (401, 403):
                raise InputError(
                    f"Grafana at {self._origin} refused {method.__name__} ({error.status_code}). Set "
                    "LAYERWATCH_GRAFANA__TOKEN to the token of a service account that may do this."
                ) from None
            raise ServiceError(
                f"Grafana at {self._origin} failed {method.__name__}: {error.message[:300]}"
            ) from None
        except RequestException as error:
            raise ServiceError(f"Cannot reach Grafana at {self._origin}: {type(error).__name__}.") from None
        if not isinstance(answer, dict | list):
            raise InputError(f"grafana.url: {self._origin} answers with a page, not as Grafana's API does.")
        return answer


def _step(model: dict[str, Any], kind: str, datasource: str, seconds: int) -> dict[str, Any]:
    return {
        "refId": model["refId"],
        "datasourceUid": datasource,
        "relativeTimeRange": {"from": seconds, "to": 0},
        "model": model | {"datasource": {"type": kind, "uid": datasource}},
    }


def _uid(name: str) -> str:
    return "layerwatch-" + hashlib.sha256(name.encode()).hexdigest()[:12]

"""`grafana push` against a stand-in for Grafana's API, whose requests are checked against its description."""

import base64
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.watcher.receivers import receivers
from tests.support import schemas
from tests.support.streams import one_incident


class Handler(BaseHTTPRequestHandler):
    """Stores objects by UID, and like Grafana refuses to create one twice or update one that is absent."""

    def respond(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        path = self.path.removeprefix("/sub/api")
        server.requests.append((self.command, path, body))
        if self.path.startswith("/moved"):
            return self.answer(301, {})
        if "alert-rules" in path and body:
            server.provenance.add(self.headers["X-Disable-Provenance"])
        if path.startswith("/annotations?"):
            tags = set(parse_qs(urlsplit(path).query)["tags"])
            found = server.objects.get("annotations", {}).items()
            return self.answer(200, [{"id": int(id)} for id, body in found if tags <= set(body["tags"])])
        kind, uid = re.fullmatch(
            r"/(datasources|folders|annotations|dashboards/db|v1/provisioning/alert-rules)(?:/(?:uid/)?(.+))?",
            path,
        ).groups()
        store = server.objects.setdefault(kind, {})
        if self.headers["Authorization"] not in server.logins:
            status, answer = 401, {"message": "Unauthorized"}
        elif self.command == "POST":
            uid = body.get("dashboard", body).get("uid", str(len(store) + 1))
            status = 409 if uid in store and not body.get("overwrite") else 200
            answer = store[uid] = body | ({"url": f"/sub/d/{uid}"} if "dashboard" in body else {})
        elif uid is None:
            status, answer = 200, list(store.values())
        elif uid not in store and kind == "folders" and self.headers["Authorization"] == "Bearer editor":
            status, answer = 403, {"message": "Permissions needed: folders:read"}
        elif uid not in store:
            status, answer = 404, {"message": "not found"}
        else:
            status, answer = 200, store.update({uid: body}) or body if self.command == "PUT" else store[uid]
        return self.answer(status, answer)

    def answer(self, status, answer):
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Location", "/sub/api/folders")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = respond

    def log_message(self, *_):
        pass


@pytest.fixture
def grafana():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.objects, server.requests, server.provenance = {}, [], set()
        server.logins = {"Bearer secret", "Bearer editor", "Basic " + base64.b64encode(b"me:p@ss").decode()}
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


@pytest.fixture
def push(cli, grafana, tmp_path):
    def push(login="", **settings):
        usual = {
            "url": f"http://{login}127.0.0.1:{grafana.server_port}/sub",
            "prometheus_url": "http://127.0.0.1:9090",
        }
        config = {"profile": "p", "kafka": {"topics": {"input": "in"}}, "grafana": usual | settings}
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        return cli("grafana", "push", "--config", tmp_path / "config.yaml")

    return push


def test_pushing_again_updates_in_place(push, grafana):
    status, output, _ = push(token="secret", datasource_uid="mine")
    assert (status, f"127.0.0.1:{grafana.server_port}/sub/d/layerwatch" in output) == (0, True)
    assert [len(store) for store in grafana.objects.values()] == [1, 1, 2, 12]
    for uid in ("layerwatch", "layerwatch-monitors"):
        variable = grafana.objects["dashboards/db"][uid]["dashboard"]["templating"]["list"][0]
        assert variable["current"]["value"] == "mine"
    next(iter(grafana.objects["v1/provisioning/alert-rules"].values()))["isPaused"] = True
    before = json.dumps(grafana.objects, sort_keys=True)
    assert push(login="me:p%40ss@", datasource_uid="mine")[0] == 0
    assert json.dumps(grafana.objects, sort_keys=True) == before
    assert grafana.provenance == {"true"}


def test_an_editors_first_push_makes_the_folder_and_finds_it_when_renamed(push, grafana):
    assert push(token="editor")[0] == 0
    (folder,) = grafana.objects["folders"].values()
    folder["title"] = "renamed"
    assert (push(token="editor")[0], len(grafana.objects["folders"])) == (0, 1)


def annotate(grafana, *records, token="secret"):
    url = f"http://127.0.0.1:{grafana.server_port}/sub"
    found = receivers(
        Settings(profile="p", kafka={"topics": {"input": "in"}}, grafana={"url": url, "token": token})
    )
    for record in records:
        found["grafana"](record)
    return found


def test_an_incident_is_one_annotation_however_often_it_is_sent(grafana):
    opened, resolved = one_incident("<img src=x> refund")
    annotate(grafana, opened, opened)
    (point,) = grafana.objects["annotations"].values()
    annotate(grafana, resolved)
    (region,) = grafana.objects["annotations"].values()
    assert point["time"] == point["timeEnd"] == region["time"] < region["timeEnd"]
    assert region["tags"][:2] == ["layerwatch", "m"]
    assert "&lt;img src=x&gt; refund" in region["text"]
    assert "<img" not in region["text"]


def test_an_annotation_holds_no_personal_data(grafana):
    annotate(grafana, *one_incident("refund ann@example.org on 4111 1111 1111 1111"))
    (annotation,) = grafana.objects["annotations"].values()
    assert "refund [email] on [card]" in annotation["text"]
    assert "example" not in json.dumps(grafana.requests)


def test_a_section_that_is_only_for_pushing_does_not_stop_the_monitor(grafana, caplog):
    assert annotate(grafana, token=None) == {}
    assert "grafana.token is not set" in caplog.text


def test_every_request_fits_grafanas_api_description(push, grafana):
    api = schemas.load("grafana-11.4-api.swagger.json")
    assert push(token="secret")[0] == push(token="secret", prometheus_url="http://127.0.0.1:9091")[0] == 0
    annotate(grafana, *one_incident("refund"))
    for method, target, body in grafana.requests:
        path, _, query = target.partition("?")
        templates = [t for t in api["paths"] if re.fullmatch(re.sub(r"\{.*?\}", "[^/]+", t), path)]
        operation = api["paths"][min(templates, key=lambda template: template.count("{"))][method.lower()]
        assert parse_qs(query).keys() <= {p["name"] for p in operation.get("parameters", ())}
        if body is not None:
            (reference,) = (p["schema"]["$ref"] for p in operation["parameters"] if p["in"] == "body")
            definition = reference.rpartition("/")[2]
            assert schemas.errors(body, api, definition) == []
            assert body.keys() <= api["definitions"][definition]["properties"].keys()
    for rule in grafana.objects["v1/provisioning/alert-rules"].values():
        schemas.check(rule, "alerting", "Rule")
        schemas.check(rule["data"][0]["model"], "prometheus", "Dataquery")
        schemas.check(rule["data"][1]["model"], "expr", "TypeMath")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"token": "hunter2"}, "refused"),
        ({"login": "me:hunter2@"}, "refused"),
        ({"token": "secret", "prometheus_url": None}, "no data source"),
        ({"url": "http://127.0.0.1:1/hunter2@127.0.0.1"}, "in its login as %2F"),
        ({"url": None}, "grafana.url is missing"),
        ({"url": "me:hunter2@grafana"}, "must start with http"),
    ],
)
def test_wrong_settings_are_explained_without_secrets(push, settings, message):
    status, output, errors = push(**settings)
    assert (status, message in errors) == (2, True)
    assert "hunter2" not in output + errors


def test_a_redirect_is_not_followed(push, grafana):
    status, _, errors = push(token="secret", url=f"http://127.0.0.1:{grafana.server_port}/moved")
    assert (status, "answers with a redirect" in errors, len(grafana.requests)) == (2, True, 1)


def test_a_grafana_that_is_down_is_status_1(push, grafana):
    grafana.shutdown()
    grafana.server_close()
    status, _, errors = push(login="me:hunter2@")
    assert (status, "Cannot reach Grafana" in errors, "hunter2" in errors) == (1, True, False)

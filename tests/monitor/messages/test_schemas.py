"""How schemas are fetched from a registry, and kept."""

import base64
import ssl
import subprocess
from uuid import UUID

import pytest
from pydantic import ValidationError

from layerwatch.connectors.schema_registry import RegistryError, SchemaId
from layerwatch.errors import InputError, ServiceError
from layerwatch.monitor.config.message import MessageSettings, RegistrySettings
from layerwatch.monitor.messages import schemas
from layerwatch.monitor.messages.undecodable import Undecodable
from tests.support.avro_notes import HI, NOTE, decoder, outcome, record
from tests.support.registry import framed, registry


def test_a_header_with_an_id_is_read_and_the_last_one_counts(server):
    headers = [("__value_schema_id", framed(number, b"")) for number in (9, 1)]
    assert outcome(decoder(server), HI, headers=headers) == (["hi"], [])


def test_a_guid_does_not_make_the_scorer_wait_for_a_registry_that_has_none(server):
    server.has_guids, headers = False, [("__value_schema_id", b"\1" + UUID(int=1).bytes)]
    assert outcome(decoder(server), HI, headers=headers) == ([], ["unknown_schema"])
    with pytest.raises(RegistryError, match="404"):
        outcome(decoder(server, url=f"{server.url}/wrong"), HI, headers=headers)


def test_apicurios_two_kinds_of_id_are_not_mixed_up(server):
    def publish(path, schema, references=()):
        server.pages[f"/apis/registry/v2/{path}"] = schema
        server.pages[f"/apis/registry/v2/{path}/references"] = references

    def with_id(kind, number, value=HI):
        return outcome(decode, value, headers=[(f"apicurio.value.{kind}", number.to_bytes(8))])

    publish("groups/default/artifacts/a%2Fb/versions/1.0", NOTE)
    publish("ids/globalIds/1", record("Row", note="Note"), [{"artifactId": "a/b", "version": "1.0"}])
    publish("ids/contentIds/1", record("Other", id="long", note=["null", record("N", body="string")]))
    publish("ids/globalIds/2", b'syntax = "proto3";')
    decode = decoder(server, "note.text || note.body || text", url=f"{server.url}/apis/ccompat/v7/")
    assert with_id("globalId", 1) == with_id("contentId", 1) == (["hi"], [])
    assert outcome(decode, b"\0" + (1).to_bytes(8) + HI) == (["hi"], [])
    assert {path.split("/")[2] for path, _ in server.requests} == {"registry"}
    assert with_id("globalId", 3, b'{"text": "json"}') == (["json"], [])
    assert with_id("globalId", 2) == ([], ["unsupported_schema"])
    assert with_id("globalId", 3) == with_id("globalId", 2**64 - 1) == ([], ["unknown_schema"])
    decode = decoder(server)  # a registry with only Confluent's API
    assert with_id("globalId", 1) == (["hi"], [])


@pytest.mark.parametrize("context", ["eu", ".eu"])
def test_a_context_has_its_own_ids_and_subjects(server, context):
    server.add(NOTE, subject=":.shared:note")
    server.add(record("Row", note="Note"), subject=":.eu:row", references=[":.shared:note"])
    number = server.add(record("Change", after="Row"), references=["row"])
    server.contexts[":.eu:"] = {1: server.schemas[number]}
    assert outcome(decoder(server, "after.note.text", context=context), framed(1, HI)) == (["hi"], [])


def test_confluent_clouds_cluster_and_identity_pool_are_sent_with_either_kind_of_token(server):
    oauth = {"token_url": f"{server.url}/token", "client_id": "me", "client_secret": "hunter2", "scope": "sr"}
    for login in ({"token": "t0ken"}, oauth):
        decode = decoder(server, logical_cluster="lsrc-1", identity_pool="pool-2", **login)
        decode.check()
        assert outcome(decode, framed(1, HI)) == (["hi"], [])
        names = "Authorization", "target-sr-cluster", "Confluent-Identity-Pool-Id"
        assert [server.last_headers.get_all(name) for name in names] == [
            ["Bearer t0ken"],
            ["lsrc-1"],
            ["pool-2"],
        ]
    form = {"grant_type": ["client_credentials"], "scope": ["sr"]}
    assert server.token_requests == [(f"Basic {base64.b64encode(b'me:hunter2').decode()}", form)]
    for status, misconfigured in ((401, True), (503, False)):
        server.token_answer = status, {"error": "hunter2 is wrong"}
        with pytest.raises(RegistryError, match="OAuth server gave none") as caught:
            outcome(decoder(server, **oauth), framed(1, HI))
        assert (caught.value.misconfigured, "hunter2" in str(caught.value)) == (misconfigured, False)


def test_an_unknown_id_is_a_dead_letter_and_is_asked_for_once(server):
    values = [framed(number, HI) for number in (9, 9, 2**32 - 1, 1)]
    assert outcome(decoder(server), *values) == (["hi"], ["unknown_schema"] * 3)
    assert [path for path, _ in server.requests] == ["/schemas/ids/9", "/schemas/ids/1"]


def test_an_id_that_was_unknown_is_asked_for_again_later(server):
    now = 0
    known = schemas.Schemas(RegistrySettings(url=server.url), lambda: now)
    with pytest.raises(Undecodable, match="no schema with id 2"):
        known.reader(SchemaId("id", 2))
    server.add(NOTE)
    now += schemas.MISS_SECONDS
    assert known.reader(SchemaId("id", 2))(HI) == {"id": 1, "text": "hi"}


def test_only_the_most_recently_used_schemas_are_kept(server, monkeypatch):
    monkeypatch.setattr(schemas, "MAX_SCHEMAS", 2)
    second, third = server.add(NOTE), server.add(NOTE)
    outcome(decoder(server), *(framed(number, HI) for number in (1, second, 1, third, 1, second)))
    assert [int(path[-1]) for path, _ in server.requests] == [1, second, third, second]


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ((401, {"error_code": 401, "message": "hunter2 is wrong"}), "401; check the login"),
        ((403, {"error_code": 40301}), "403; the login .* may not read"),
        ((404, {"error_code": 404}), r"404; check message\.registry\.url"),
        ((404, b"<html>"), r"404; check message\.registry\.url"),
        ((429, b""), "status 429"),
        ((500, {"error_code": 50001}), "status 500"),
        ((302, b""), "status 302"),
        ((200, b"<html>Sign in"), "does not answer as a registry"),
        ((200, {}), "does not answer as a registry"),
        ((200, b""), "does not answer as a registry"),
        ((200, {"schema": 7}), "does not answer as a registry"),
        ("hang up", "does not answer"),
        ("silence", "does not answer .Timeout"),
    ],
)
def test_a_failing_registry_makes_no_dead_letter_and_shows_no_secret(server, fault, why):
    timeout = 0.1 if fault == "silence" else 10
    decode = decoder(server, username="me", password="hunter2", timeout_seconds=timeout)
    server.fault = fault
    for call in (decode.check, lambda: outcome(decode, b"plain", framed(1, HI))):
        with pytest.raises(RegistryError, match=rf"registry at 127\.0\.0\.1:\d+ .*{why}") as caught:
            call()
        assert "hunter2" not in str(caught.value)
        assert caught.value.misconfigured == (fault[0] in (200, 401, 403, 404))
    assert fault == "silence" or len(server.requests) == 2  # no retry, and no redirect followed
    if fault != "silence":
        server.fault = None
        assert outcome(decode, b"plain", framed(1, HI)) == (["plain", "hi"], [])


def test_known_schemas_outlast_the_registry():
    with registry() as server:
        decode = decoder(server)
        outcome(decode, framed(server.add(NOTE), HI))
        assert decode.check().endswith("(JSON, PROTOBUF, AVRO)")
    assert outcome(decode, framed(1, HI), b"plain") == (["hi", "plain"], [])
    with pytest.raises(ServiceError, match="ConnectionRefused"):
        outcome(decode, framed(2, HI))


def test_each_kind_of_login_is_sent(server):
    decoder(server, token="t0ken").check()
    decoder(server, username="me", password="p@ss").check()
    decoder(server, url=server.url.replace("//", "//me:p%40ss@") + "/").check()
    basic = f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert [login for _, login in server.requests] == ["Bearer t0ken", basic, basic]


def test_mutual_tls(tmp_path, monkeypatch):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -passout pass:hunter2 "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*command.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    tls.load_cert_chain(cert, key, "hunter2")
    tls.verify_mode = ssl.CERT_REQUIRED
    mutual = {"ca_file": cert, "cert_file": cert, "key_file": key, "key_password": "hunter2"}
    with registry(tls) as server:
        assert outcome(decoder(server, **mutual), framed(server.add(NOTE), HI)) == (["hi"], [])
        with pytest.raises(ServiceError, match=r"CERTIFICATE_VERIFY_FAILED.*ca_file") as caught:
            decoder(server).check()
        assert caught.value.misconfigured
        # The system's authorities include a folder that SSL_CERT_DIR names.
        (authorities := tmp_path / "authorities").mkdir()
        (authorities / "test.pem").write_bytes(cert.read_bytes())
        subprocess.run(["openssl", "rehash", authorities], check=True, capture_output=True)
        with monkeypatch.context() as patch:
            patch.setenv("SSL_CERT_DIR", str(authorities))
            assert decoder(server, **mutual | {"ca_file": None}).check()
        with pytest.raises(ServiceError, match="does not answer"):
            decoder(server, ca_file=cert).check()
        with pytest.raises(InputError, match="key_password"):
            decoder(server, **mutual | {"key_password": "wrong"})
        with pytest.raises(InputError, match="registry: cannot use ca_file"):
            decoder(server, ca_file=tmp_path / "absent")


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"registry": {"username": "me"}}, "username needs url"),
        ({"registry": {"url": "u", "password": "p"}}, "password needs username"),
        ({"registry": {"url": "u", "username": "me", "token": "t"}}, "not both"),
        ({"registry": {"url": "u", "identity_pool": "pool-1"}}, "identity_pool needs token_url or token"),
        ({"registry": {"url": "u", "token": "t", "identity_pool": "pool-1"}}, "needs logical_cluster"),
        ({"registry": {"url": "u", "token_url": "https://a", "client_id": "me"}}, "needs client_secret"),
        ({"registry": {"url": "u", "logical_cluster": "a\nb"}}, "should match pattern"),
        ({"registry": {"url": "u"}, "format": "text"}, "auto or json"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(settings, why):
    with pytest.raises(ValidationError, match=why):
        MessageSettings(**settings)

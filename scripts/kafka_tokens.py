"""An OAuth server on loopback. Its tokens are unsigned, so only a test broker takes them."""

import base64
import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs


class TokenServer(ThreadingHTTPServer):
    """Grants client credentials. A token's subject is its client's id."""

    def __init__(self, clients: dict[str, str]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.clients = clients  # secrets by id
        self.seconds = 3600  # that a token lives
        self.issued: list[str] = []
        self.location: str | None = None  # for an answer that redirects
        self.url = f"http://127.0.0.1:{self.server_port}/token"
        Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def grant(self, authorization: str, form: dict[str, list[str]]) -> tuple[int, dict[str, object]]:
        client, _, secret = base64.b64decode(authorization.removeprefix("Basic ")).decode().partition(":")
        if self.clients.get(client) != secret:
            return 401, {"error": "invalid_client"}
        if form.get("grant_type") != ["client_credentials"]:
            return 400, {"error": "unsupported_grant_type"}
        now = time.time()
        claims = {"sub": client, "iat": int(now), "exp": int(now + self.seconds)}
        claims |= {"scope": form["scope"][0]} if "scope" in form else {}
        self.issued.append(token := f"{_encoded({'alg': 'none'})}.{_encoded(claims)}.")
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": self.seconds}


class _Handler(BaseHTTPRequestHandler):
    server: TokenServer

    def do_POST(self) -> None:
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        status, answer = self.server.grant(self.headers.get("Authorization", ""), form)
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if self.server.location:
            self.send_header("Location", self.server.location)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def _encoded(part: object) -> str:
    return base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")

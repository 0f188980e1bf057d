import base64
import http.server
import os
import time

import pytest

import agentmesh
from agentmesh import WebhookError, types, verify_webhook


@pytest.fixture(scope="module")
def delivery(dev, ports):
    """A real request from the mesh, which is signed with a new secret and an old one: its body, its headers, and the secrets."""
    received = []

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            received.append((self.rfile.read(int(self.headers["Content-Length"])), self.headers))
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", int(ports["receiver"])), Receiver) as server, agentmesh.Mesh() as mesh:
        url, wanted = f"http://127.0.0.1:{server.server_port}", ["agentmesh.env.status.v1"]
        old = mesh.webhook.put("test", url, types=wanted).secret
        new = mesh.webhook.put("test", url, types=wanted, secret="whsec_" + base64.b64encode(os.urandom(32)).decode()).secret
        mesh.env.create(name="é")
        server.timeout = 60
        server.handle_request()
        mesh.webhook.delete("test")
    return *received[0], [old, new]


def test_a_request_from_the_mesh_gives_its_event(delivery):
    body, headers, secrets = delivery
    for secret in secrets:
        for form in (headers, {name.upper(): value for name, value in headers.items()}):
            event = verify_webhook(body, form, secret + "\n")
            assert isinstance(event, types.EnvStatusEvent)


@pytest.mark.parametrize("name", ["Webhook-Id", "Webhook-Timestamp", "Webhook-Signature"])
@pytest.mark.parametrize("value", ["", "1", "v1,", "é", "\udc80", "9" * 5000])
def test_a_changed_header_is_refused(delivery, name, value):
    body, headers, secrets = delivery
    with pytest.raises(WebhookError):
        verify_webhook(body, {**{key.title(): text for key, text in headers.items()}, name: value}, secrets[0])


def test_another_body_secret_or_time_is_refused(delivery, monkeypatch):
    body, headers, secrets = delivery
    with pytest.raises(WebhookError, match="signature"):
        verify_webhook(body + b" ", headers, secrets[0])
    with pytest.raises(WebhookError, match="signature"):
        verify_webhook(body, headers, "whsec_" + "A" * 32)
    for unusable in ("", "whsec_"):
        with pytest.raises(ValueError, match="whsec_"):
            verify_webhook(body, headers, unusable)
    for offset in (-301, 301):
        monkeypatch.setattr(time, "time", lambda offset=offset: int(headers["Webhook-Timestamp"]) + offset)
        with pytest.raises(WebhookError, match="clock"):
            verify_webhook(body, headers, secrets[0])

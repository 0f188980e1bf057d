"""These need no mesh."""

import io
import json
import tarfile
from typing import get_args

import httpx
import pytest

import agentmesh
from agentmesh import types
from agentmesh._sse import Messages, event_in
from agentmesh._table import OPERATIONS


def test_each_operation_has_a_method_and_each_code_a_class():
    with agentmesh.Mesh("http://127.0.0.1", "token") as mesh:
        for op in OPERATIONS:
            noun, verb = op.split(".")
            assert callable(getattr(getattr(mesh, noun), verb))
    exported = [getattr(agentmesh, name) for name in agentmesh.__all__ if name.endswith("Error")]
    assert {getattr(kind, "code", None) for kind in exported} == {*get_args(get_args(types.Code)[0]), None}


def test_a_later_release_is_understood():
    def parsed(event_type, data):
        return event_in(b"id: t:1\ndata: " + json.dumps({"id": "t:1", "type": event_type, "data": data}).encode())

    assert parsed("port.closed", {"port": 80}) == types.UnknownTurnEvent(id="t:1", type="port.closed", data={"port": 80})
    assert isinstance(parsed("warning", {"text": "of a backend's own form"}), types.UnknownTurnEvent)
    subtask = parsed("message.part.updated", {"part": {"type": "subtask", "name": "n"}, "delta": "d"})
    assert (subtask.data.part.to_dict(), subtask.text) == ({"type": "subtask", "name": "n"}, "")
    later = {"status": "paused", "success": False, "text": "", "newMember": 1}
    assert parsed("result", later).data.to_dict() == later

    error = agentmesh.MeshError.from_info(types.ErrorInfo(code="on_fire", message="m", retryable=False))
    assert (type(error), error.code) == (agentmesh.MeshError, "on_fire")


def test_a_stream_may_be_cut_anywhere():
    stream = 'retry: 1000\n\n: heartbeat\n\nid: t:1\ndata: {"id":"t:1","type":"stderr","data":{"delta":"é: "}}\n\ndata: {"id"'.encode()
    for cut in range(len(stream)):
        messages = Messages()
        heartbeat, event = map(event_in, messages.feed(stream[:cut]) + messages.feed(stream[cut:]))
        assert (heartbeat, event.data.delta) == (None, "é: ")
    with pytest.raises(agentmesh.UnauthenticatedError):
        event_in(b'event: error\ndata: {"error":{"code":"unauthenticated","message":"expired","retryable":false}}')


@pytest.mark.parametrize(
    ("code", "details", "attempts"),
    [
        ("unavailable", {}, 2),
        ("resource_exhausted", {"retryAfterMs": 1}, 2),
        ("resource_exhausted", {"retryAfterMs": 30_000}, 1),
        ("provider_failed", {}, 1),
    ],
)
def test_only_what_passes_by_itself_is_retried(code, details, attempts):
    sent = []

    def answer(request):
        sent.append(request.content)
        error = {"code": code, "message": "m", "retryable": len(sent) == 1, "details": details}
        return httpx.Response(503, json={"error": error})

    with httpx.Client(transport=httpx.MockTransport(answer)) as http, pytest.raises(agentmesh.MeshError):
        agentmesh.Mesh("http://127.0.0.1", "token", http_client=http).env.exec("env_1", "true")
    assert sent == sent[:1] * attempts


def test_a_terminal_is_asked_until_its_sandbox_answers():
    statuses = ["unknown", "attached", "unknown", "closed", "unknown"]
    answer = httpx.MockTransport(lambda _: httpx.Response(200, json={"status": statuses.pop(0), "reason": "no_worker"}))
    with httpx.Client(transport=answer) as http:
        terminal = agentmesh.Mesh("http://127.0.0.1", "token", http_client=http).terminal
        assert (terminal.attach("env_1").status, terminal.close("env_1", "t").status) == ("attached", "closed")
        with pytest.raises(agentmesh.UnavailableError) as raised:
            agentmesh.Mesh("http://127.0.0.1", "token", http_client=http, retry_for=0).terminal.detach("env_1", "t")
    assert raised.value.details.reason == "no_worker"


@pytest.mark.parametrize(
    "entries",
    [
        [("here", tarfile.SYMTYPE, "."), ("here/bad", tarfile.SYMTYPE, "../unpacked/file")],
        [("here", tarfile.SYMTYPE, "."), ("here/bad", tarfile.REGTYPE, "")],
        [("sub/link", tarfile.SYMTYPE, "../file"), ("bad", tarfile.LNKTYPE, "sub/link")],
        [("left-out", tarfile.SYMTYPE, "../outside"), ("bad", tarfile.LNKTYPE, "left-out")],
        [("../bad", tarfile.REGTYPE, "")],
    ],
)
def test_no_entry_of_an_archive_gets_outside_by_a_detour(entries, tmp_path, caplog):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, kind, link in [("file", tarfile.REGTYPE, ""), *entries]:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, link
            archive.addfile(member)
    answer = httpx.MockTransport(lambda _: httpx.Response(200, headers={"Content-Type": "application/x-tar"}, content=content.getvalue()))
    with httpx.Client(transport=answer) as http:
        agentmesh.Mesh("http://127.0.0.1", "token", http_client=http).file.download("env_1", ".", tmp_path / "target")
    names = [path.name for path in tmp_path.rglob("*")]
    assert ("file" in names, "bad" in names, "bad' was left out" in caplog.text) == (True, False, True)


def test_a_repr_shows_no_credential():
    secret = "hunter2"
    for model in [
        types.AuthFile(path="auth.json", content=secret),
        types.BackendModel(api_key=secret),
        types.CreateRequest(input=types.CreateInput(secrets={"KEY": secret})),
        types.CreateTokenReply(token=secret, expires_at="2030-01-01T00:00:00Z"),
        types.MCPServer(headers={"Authorization": {"kind": "public", "value": secret}}),
        types.PutSecretRequest(name="KEY", value=secret),
        types.PutWebhookReply(name="bot", secret=secret),
        types.PutWebhookRequest(name="bot", url="http://127.0.0.1", secret=secret),
    ]:
        assert (secret in f"{model} {model!r}", secret in json.dumps(model.to_dict())) == (False, True)


def test_a_call_waits_longer_than_the_mesh_may():
    assert OPERATIONS["env.exec"].reply_timeout({"timeoutMs": 500_000}) > 560
    assert OPERATIONS["env.get"].reply_timeout({}) < 30 < 60 < OPERATIONS["env.get"].reply_timeout({"waitMs": 10**9}) < 90
    assert OPERATIONS["env.create"].reply_timeout({"wait": False}) < 30 < 600 < OPERATIONS["env.wake"].reply_timeout({})


@pytest.fixture
def home(monkeypatch, tmp_path):
    for name in ("AGENTMESH_DATA", "AGENTMESH_URL", "AGENTMESH_BRIDGE_URL", "AGENTMESH_TOKEN", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def destination(*args):
    """Return where a client with these arguments sends a request, and with what token."""
    sent = []
    with httpx.Client(transport=httpx.MockTransport(lambda request: sent.append(request) or httpx.Response(200, json={}))) as http:
        agentmesh.Mesh(*args, http_client=http).secret.delete("S")
    return str(sent[0].url).removesuffix("/v1/secret.delete"), sent[0].headers["Authorization"].removeprefix("Bearer ")


def test_the_mesh_is_found_as_the_cli_finds_it(home, monkeypatch):
    with pytest.raises(agentmesh.UnavailableError, match="agentmesh dev"):
        agentmesh.Mesh()
    (home / ".local/state/agentmesh").mkdir(parents=True)
    (home / ".local/state/agentmesh/dev.json").write_text('{"httpUrl": "http://127.0.0.1:1", "token": "dev"}')
    assert destination() == ("http://127.0.0.1:1", "dev")
    with pytest.raises(ValueError, match="token is needed"):
        agentmesh.Mesh("http://127.0.0.1:2")

    monkeypatch.setenv("AGENTMESH_TOKEN", "mine\r\n")
    monkeypatch.setenv("AGENTMESH_URL", "nats://dev:hunter2@127.0.0.1:4222")
    with pytest.raises(ValueError, match="AGENTMESH_BRIDGE_URL"):
        agentmesh.Mesh()
    monkeypatch.setenv("AGENTMESH_BRIDGE_URL", "http://127.0.0.1:2/mesh/")
    assert destination() == ("http://127.0.0.1:2/mesh", "mine")
    assert destination(" http://127.0.0.1:3/#token=t", "given") == ("http://127.0.0.1:3", "given")


@pytest.mark.parametrize(
    "url", ["", [], "127.0.0.1:8080", "localhost:8080", "http://", "http://a:hunter2@localhost", "http://localhost:99999"]
)
def test_a_malformed_url_is_refused(home, url):
    with pytest.raises(ValueError, match="bridge") as raised:
        agentmesh.Mesh(url, "token")
    assert "hunter2" not in str(raised.value)

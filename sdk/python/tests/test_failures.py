import http.server
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from conftest import eventually, gate

import agentmesh
from agentmesh import types


def test_a_call_whose_reply_is_lost_takes_effect_once(dev, connect):
    lost = []

    def lose_the_first_reply(response):
        if response.request.url.path not in lost:
            lost.append(response.request.url.path)
            raise httpx.ReadError("the reply is lost")

    name = str(uuid.uuid4())
    with connect(on_response=lose_the_first_reply) as mesh:
        created = mesh.env.create(name=name)
        env = created.environment.id
        mesh.env.exec(env, "echo exec >>ran")
        run = mesh.turn.start(env, "echo turn >>ran; cat ran")
        assert (created.creation, run.creation, run.result().text) == ("created", "created", "exec\nturn\n")
        assert mesh.checkpoint.create(env).status == "created"
        terminal = mesh.terminal.attach(env).ref
        with pytest.raises(agentmesh.UnavailableError):  # Without a seq, a retry would type it twice.
            mesh.terminal.input(env, terminal.terminal_session_id, terminal.connection_id, "x")
        made = [mesh.env.list(name=name), mesh.turn.list(env), mesh.checkpoint.list(env), mesh.terminal.list(env)]
        assert [len(list(each)) for each in made] == [1, 1, 1, 1]


def test_a_stream_moves_to_the_next_bridge(dev, bridge, connect, mesh, env):
    with connect([bridge.url, dev.url], dev.token) as reader:
        events = iter(reader.turn.start(env, f"echo one; {gate('go')}; echo two"))
        log = [next(events), next(events)]
        bridge.kill()
        mesh.env.write(env, "go", "")
        log += events
    assert log == list(mesh.turn.follow(next(mesh.turn.list(env)).control_ref.run_id))
    assert "".join(event.text for event in log) == "one\ntwo\n"


def test_streams_and_calls_outlast_a_killed_mesh(dev, mesh, env, caplog):
    changes = mesh.event.watch(max_age_ms=60_000)
    run = mesh.turn.start(env, f"echo one; {gate('go')}; echo two")
    statuses = []

    def watch_the_turn():
        for change in changes:
            if isinstance(change, types.TurnStatusEvent) and change.data.control_ref.run_id == run.id:
                statuses.append(change.data.status)
                if change.data.result:
                    return

    events = iter(run)
    log = [next(events), next(events)]
    with ThreadPoolExecutor() as pool:
        watching, reading = pool.submit(watch_the_turn), pool.submit(list, events)
        eventually("the turn is announced", lambda: "running" in statuses)
        dev.kill()
        try:
            writing = pool.submit(mesh.env.write, env, "go", "")
            eventually("all three have noticed", lambda: caplog.text.count("did not answer") >= 3)
        finally:
            dev.start()
        writing.result()
        watching.result()
        log += reading.result()
    assert (log, "".join(event.text for event in log)) == (list(run), "one\ntwo\n")
    assert (len(statuses), statuses[0], statuses[-1]) == (len(set(statuses)), "queued", "completed")


def test_a_mesh_that_stays_away_is_given_up(ports, connect, caplog):
    url = f"http://127.0.0.1:{ports['unused']}"
    with connect(url, "token", retry_for=0.2) as mesh:
        for use in (mesh.env.create, lambda: mesh.turn.result("run_1"), lambda: next(mesh.event.watch())):
            with pytest.raises(agentmesh.UnavailableError, match=f"{url} did not answer"):
                use()
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 3


def test_a_wrong_token_or_scheme_fails_at_once(dev, connect, caplog):
    with connect(dev.url, "wrong") as mesh, pytest.raises(agentmesh.UnauthenticatedError, match="does not know the token"):
        mesh.env.create()
    with connect(dev.url.replace("http", "https"), dev.token) as mesh, pytest.raises(agentmesh.MeshError, match="no secure connection"):
        mesh.env.create()
    assert caplog.records == []


class AnyPage(http.server.BaseHTTPRequestHandler):
    """Answers every request with 200, as the server of a single-page app does."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()

    def do_POST(self):
        self.do_GET()


def test_a_server_that_is_no_bridge_is_named(connect, tmp_path):
    with http.server.HTTPServer(("127.0.0.1", 0), AnyPage) as server, connect(f"http://127.0.0.1:{server.server_port}", "t") as mesh:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            for use in (mesh.env.create, lambda: mesh.turn.result("run_1"), lambda: mesh.file.download("env_1", "a", tmp_path / "a")):
                with pytest.raises(agentmesh.FailedPreconditionError, match="not as a bridge does"):
                    use()
        finally:
            server.shutdown()
    assert list(tmp_path.iterdir()) == []

"""The tests that use these fixtures need a real mesh. TestE2EPython in test/programs prepares one, and runs them."""

import inspect
import json
import os
import subprocess
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import httpx
import pytest
from anyio.from_thread import start_blocking_portal

import agentmesh


def eventually(what, check):
    """Repeat a check until it gives something, and return that."""
    give_up = time.monotonic() + 60
    while time.monotonic() < give_up:
        if value := check():
            return value
        time.sleep(0.01)
    pytest.fail(f"timed out waiting until {what}")


def gate(name):
    """Return a piece of shell that waits until a file of that name is written."""
    return f"until [ -e {name} ]; do sleep 0.02; done"


class Program:
    """One of the mesh's programs, which can be killed and started again at the same URL."""

    def __init__(self, log, port, *command, env=None):
        self.url = f"http://127.0.0.1:{port}"
        self._log, self._command, self._env = log, [*command, "--http-port", port], os.environ | (env or {})
        self.start()

    def start(self):
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(self._command, env=self._env, stdout=log, stderr=log)
        eventually(f"{self._command} is ready", lambda: "is ready" in self._log.read_text() or self._process.poll() is not None)
        assert self._process.poll() is None, self._log.read_text()

    def kill(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture(scope="session")
def ports():
    if "AGENTMESH_TEST_PORTS" not in os.environ:
        pytest.fail("run these tests with: make test-e2e")
    return dict(zip(["nats", "dev", "bridge", "receiver", "unused"], os.environ["AGENTMESH_TEST_PORTS"].split(), strict=True))


@pytest.fixture(scope="session")
def dev(ports, tmp_path_factory):
    flags = ["--nats-port", ports["nats"], "--agent", "scripted=scripted-agent resume"]
    flags += ["--webhook-allow-private", f"127.0.0.1:{ports['receiver']}"]
    program = Program(tmp_path_factory.mktemp("dev") / "log", ports["dev"], "agentmesh", "dev", *flags)
    program.info = json.loads(Path(os.environ["AGENTMESH_DATA"], "dev.json").read_bytes())
    program.token = program.info["token"]
    yield program
    program.kill()


@pytest.fixture
def bridge(dev, ports, tmp_path):
    """A second bridge of the mesh."""
    program = Program(tmp_path / "bridge.log", ports["bridge"], "bridge", env=dev.info["serviceEnv"])
    yield program
    program.kill()


class Blocking:
    """Gives something of the asynchronous client the form that it has in the blocking one, so that one test serves both."""

    def __init__(self, portal, target):
        self._portal, self._target = portal, target

    def _wrap(self, value):
        if inspect.isawaitable(value):
            return self._wrap(self._portal.call(lambda: value))
        asynchronous = type(value).__name__.startswith(("Async", "_Async", "async_")) or inspect.ismethod(value)
        return Blocking(self._portal, value) if asynchronous else value

    def __getattr__(self, name):
        return self._wrap(getattr(self._target, name))

    def __call__(self, *args, **kwargs):
        return self._wrap(self._target(*args, **kwargs))

    def __iter__(self):
        return self._wrap(aiter(self._target)) if not inspect.isasyncgen(self._target) else self

    def __next__(self):
        end = object()
        if (item := self._wrap(anext(self._target, end))) is end:
            raise StopIteration
        return item

    def __enter__(self):
        return self._wrap(self._target.__aenter__())

    def __exit__(self, *error):
        return self._wrap(self._target.__aexit__(*error))


@pytest.fixture(params=["sync", "async"])
def connect(request):
    """Opens a client of each kind. The hook on_response is called with each response before its body is read."""

    @contextmanager
    def blocking(*args, on_response=None, **kwargs):
        http = on_response and httpx.Client(event_hooks={"response": [on_response]})
        with http or nullcontext(), agentmesh.Mesh(*args, http_client=http, **kwargs) as mesh:
            yield mesh

    @contextmanager
    def asynchronous(*args, on_response=None, **kwargs):
        async def hook(response):
            on_response(response)

        http = on_response and httpx.AsyncClient(event_hooks={"response": [hook]})
        client = agentmesh.AsyncMesh(*args, http_client=http, **kwargs)
        with start_blocking_portal() as portal, Blocking(portal, http or nullcontext()), Blocking(portal, client) as mesh:
            yield mesh

    return blocking if request.param == "sync" else asynchronous


@pytest.fixture
def mesh(dev, connect):
    with connect() as client:
        yield client


@pytest.fixture
def env(mesh):
    """The id of a new environment with a shell."""
    return mesh.env.create().environment.id


@pytest.fixture
def agent(mesh):
    """The id of a new environment with the scripted agent."""
    return mesh.env.create(backend="scripted").environment.id

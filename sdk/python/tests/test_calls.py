import json
import pickle
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from conftest import eventually

import agentmesh
from agentmesh import types


def test_a_key_gives_one_environment_and_refuses_other_input(mesh):
    key = str(uuid.uuid4())
    metadata = {"camelCase": None, "snake_case": [1.5]}
    first, again = (mesh.env.create(idempotency_key=key, metadata=metadata, env={"my_var": "é"}) for _ in range(2))
    assert (first.creation, again.creation, again.environment.id) == ("created", "replayed", first.environment.id)
    assert (first.environment.status, first.environment.metadata) == ("running", metadata)
    assert abs(first.environment.created_at - datetime.now(UTC)) < timedelta(minutes=5)
    assert mesh.env.exec(first.environment.id, "printf $my_var").stdout == "é"

    assert mesh.env.stop(first.environment.id).status == "stopped"
    assert mesh.env.create(idempotency_key=key, metadata=metadata, env={"my_var": "é"}).environment.status == "running"

    with pytest.raises(agentmesh.IdempotencyConflictError) as raised:
        mesh.env.create(idempotency_key=key, metadata=metadata)
    copy = pickle.loads(pickle.dumps(raised.value))  # As a queue of tasks would send it.
    assert (copy.code, copy.details.differing, str(copy)) == ("idempotency_conflict", ["env"], str(raised.value))


def test_a_create_that_fails_is_not_tried_again(mesh):
    workspace = types.Workspace(provider_options={"setup": "echo no luck; exit 3"})
    with pytest.raises(agentmesh.MeshError, match="no luck") as raised:
        mesh.env.create(workspace=workspace)
    assert mesh.env.get(raised.value.details.environment_id).status == "failed"


def test_bad_requests_are_refused_by_name(mesh, env):
    with pytest.raises(agentmesh.InvalidArgumentError) as raised:
        mesh.turn.start(env, "true", budget=types.Budget(max_token=5))
    assert raised.value.field == "budget.max_token"
    with pytest.raises(ValueError, match="finite"):
        types.Budget(max_cost_usd=float("nan"))
    with pytest.raises(ValueError, match="secrets") as invalid:
        mesh.env.create(secrets={"KEY": ["hunter2"]})
    assert "hunter2" not in str(invalid.value)
    with pytest.raises(agentmesh.InvalidArgumentError):
        mesh.env.create(idempotency_key="")
    with pytest.raises(agentmesh.TooLargeError, match=r"file\.upload"):
        mesh.env.write(env, "big", "x" * 2**20)
    for run_id in ("", "..", "a/b?c#d"):
        with pytest.raises((agentmesh.InvalidArgumentError, agentmesh.NotFoundError)):
            mesh.turn.result(run_id)


def test_lists_go_through_all_their_pages(mesh, env):
    runs = [mesh.turn.start(env, f"echo {n}", session_id="s") for n in range(3)]
    assert runs[-1].result().text == "2\n"
    assert [turn.control_ref for turn in mesh.turn.list(env, limit=1)] == [run.control_ref for run in runs]

    other = mesh.env.create().environment.id
    mesh.turn.start(other, "true").result()

    def summarized():
        return {group.key for group in mesh.usage.summary(group_by="environment", limit=1).groups}

    eventually("the summary has both", lambda: summarized() >= {env, other})


def test_work_can_be_compared_undone_and_forked(mesh, env):
    run = mesh.turn.start(env, "echo one >notes")
    run.result()
    assert [(file.path, file.change) for file in mesh.env.diff(env, run_id=run.id).files] == [("notes", "added")]

    saved = mesh.checkpoint.create(env)
    fork = mesh.fork.create(saved.checkpoint)
    assert (saved.status, fork.status) == ("created", "created")
    mesh.env.restore(env, before_run_id=run.id)
    assert mesh.env.files(env).entries == []
    assert mesh.env.read(fork.environment.environment_id, "notes") == "one\n"

    assert mesh.fork.destroy(fork.environment.environment_id, fork.environment.provider).status == "deleted"
    assert mesh.env.destroy(env).status == "destroyed"


def test_a_scoped_token_reads_only_its_turn(mesh, env, dev, connect):
    run = mesh.turn.start(env, "echo hello")
    with connect(dev.url, mesh.token.create(run.id).token) as viewer:
        assert viewer.turn.result(run.id).text == "hello\n"
        with pytest.raises(agentmesh.PermissionDeniedError):
            viewer.env.destroy(env)


def test_a_terminal_takes_input(mesh, env):
    terminal = mesh.terminal.attach(env, command="read line; echo got $line").ref
    mesh.terminal.input(env, terminal.terminal_session_id, terminal.connection_id, "this\n")
    page, frames = None, []
    while not (page and page.done):
        page = mesh.terminal.events(env, terminal.terminal_session_id, since=frames[-1].seq if frames else 0, wait_ms=5000)
        frames += page.frames
    assert "got this" in "".join(frame.data or "" for frame in frames)


def test_replies_turn_back_into_the_protocols_json(mesh, env):
    assert json.loads(json.dumps(mesh.turn.start(env, "true").control_ref.to_dict()))["environmentId"] == env


def test_a_secret_that_is_no_text_is_refused_without_being_shown(mesh):
    with pytest.raises(agentmesh.InvalidArgumentError, match="surrogate") as raised:
        mesh.secret.put("KEY", "hunter2\udcff")
    assert "hunter2" not in repr(raised.value)

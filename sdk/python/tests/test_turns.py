import asyncio

import pytest
from conftest import gate

import agentmesh
from agentmesh import types


def test_a_turn_streams_typed_events_and_replays(mesh, env):
    # Python's own splitting of lines would cut this text at U+2028 and U+0085.
    text = "a\u2028b\u0085c\n\ndata: d\n"
    mesh.env.write(env, "text", text)
    run = mesh.turn.start(env, "cat text; echo oops >&2; exit 3", turn_id="t")
    log = list(run)
    assert "".join(event.text for event in log) == text
    assert [event.data.delta for event in log if isinstance(event, types.StderrEvent)] == ["oops\n"]
    assert (log[0].data, log[-1].data.exit_code, log[-1].data.success) == (types.StatusUpdate(status="started"), 3, False)

    again = mesh.turn.start(env, "cat text; echo oops >&2; exit 3", turn_id="t", last_event_id=log[0].id)
    assert (run.creation, again.creation, list(again)) == ("created", "replayed", log[1:])
    assert list(mesh.turn.follow(run.id, last_event_id=log[-1].id)) == []
    with pytest.raises(agentmesh.CursorInvalidError):
        list(mesh.turn.follow(run.id, last_event_id="not\nan id é"))


def test_a_result_has_all_of_a_long_text(mesh, env):
    run = mesh.turn.start(env, "seq 200000")
    result = run.result()
    assert (result.text, result.truncated) == ("".join(f"{n}\n" for n in range(1, 200001)), None)
    assert mesh.turn.get(run.id).result.truncated


def test_an_agent_is_answered(mesh, agent):
    prompt = "think hm\ntodo +one, two\nask bash\nquestion Who?\nquestion Again?\nplan Do it"
    run = mesh.turn.start(agent, prompt, interactions={"permission": True, "question": True, "plan": True})
    steps, tools = [], []
    for event in run:
        match event.data:
            case types.PlanUpdate(entries=entries):
                steps = [(entry.content, entry.status) for entry in entries]
            case types.PartUpdate(part=types.ToolPart(state=state)):
                tools.append(state.status)
            case types.InteractionStart(request=request) if request.kind == "permission":
                mesh.interaction.grant(run.id, request.id, "allow_once")
                with pytest.raises(agentmesh.FailedPreconditionError):
                    mesh.interaction.grant(run.id, request.id, "deny")
            case types.InteractionStart(request=request) if "Who?" in request.title:
                with pytest.raises(agentmesh.InvalidArgumentError, match="name"):
                    mesh.interaction.answer(run.id, request.id, {"count": 2})
                mesh.interaction.answer(run.id, request.id, {"name": "Ada", "colour": ["red"]})
            case types.InteractionStart(request=request) if request.kind == "question":
                mesh.interaction.decline(run.id, request.id)
            case types.InteractionStart(request=request):
                mesh.interaction.answer(run.id, request.id)
        assert not isinstance(event, types.UnknownTurnEvent)

    result = mesh.turn.result(run.id)
    assert (steps, tools[-1]) == ([("one", "completed"), ("two", "pending")], "completed")
    assert result.text == '[allowed][accept {"colour":"red","name":"Ada"}][decline][manual]'
    assert result.usage.input_tokens == 100


def test_many_tasks_share_a_client_and_leaving_a_turn_does_not_cancel_it(dev):
    async def main():
        async with agentmesh.AsyncMesh() as mesh:
            env = (await mesh.env.create()).environment.id
            run = await mesh.turn.start(env, f"echo one; {gate('go')}; echo two")
            async for event in run:
                if event.text:
                    break
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(run.result(), 0.1)

            async def read():
                async for event in run:
                    if event.text == "one\n":
                        await all_reading.wait()
                return event.data.text

            readers = 120  # That is more than httpx has connections for by default.
            all_reading = asyncio.Barrier(readers + 1)
            reading = asyncio.gather(*(read() for _ in range(readers)))
            await all_reading.wait()
            await mesh.env.write(env, "go", "")
            return set(await reading)

    assert asyncio.run(asyncio.wait_for(main(), 60)) == {"one\ntwo\n"}

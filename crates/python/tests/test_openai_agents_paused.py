"""The OpenAI Agents SDK adapter: runs that pause, and what earlier versions stored."""

import asyncio
import hashlib
import json
import shutil
from pathlib import Path

import openai_agents_support as support
import pytest
from agents import Runner, RunState, function_tool
from agents.testing import ModelStep
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from openai_agents_support import (
    ONE,
    TOKEN,
    agent,
    call,
    handoffs,
    publish,
    refusal,
    researcher,
    say,
    streaming_tool_user,
    tool_user,
    warnings,
)

import handseal
from handseal.openai_agents import SignedRun, SignedRunner

home, run = support.home, support.run
STORED = Path(__file__).resolve().parents[3] / "fixtures/stored"
OPEN = [("researcher", "writer", "acknowledged")]
TEAMS = [researcher, tool_user, streaming_tool_user]


def publisher(*steps, name="writer"):
    return agent(name, call("publish"), *steps or ["The summary"], tools=[publish])


def approved(state):
    for item in state.get_interruptions():
        state.approve(item)
    return state


def restored(first, state):
    return asyncio.run(RunState.from_string(first, state.to_string()))


@pytest.mark.parametrize("team", TEAMS)
@pytest.mark.parametrize("saved", [True, False])
def test_a_state_carries_its_handoff_across_each_approval(home, run, team, saved):
    first = team(publisher(call("publish", "again"), "The summary"))
    result = run(first)
    for _ in range(2):
        assert handoffs(home) == OPEN
        state = result.to_state()
        result = run(first, approved(restored(first, state) if saved else state))
    assert result.final_output and handoffs(home) == ONE


@pytest.mark.parametrize("team", TEAMS)
def test_a_block_still_takes_the_progress_of_the_one_before(home, team):
    async def main(first):
        async with SignedRun(first, home) as signed:
            paused = await Runner.run(first, "Summarise the notes")
        async with SignedRun(first, home, resume=json.loads(json.dumps(signed.progress))):
            await Runner.run(first, approved(paused.to_state()))

    asyncio.run(main(team(publisher())))
    assert handoffs(home) == ONE


def test_a_handoff_that_waits_behind_an_approval_is_signed_with_its_turn(home, run):
    kept, step = [], say("Over to you") + call("publish") + call("transfer_to_writer")
    first = agent("researcher", step, tools=[publish], handoffs=[agent("writer", "The summary")])
    run(first, approved(restored(first, run(first).to_state())), signing={"keep": kept.append})
    assert handoffs(home) == ONE and b"Over to you" in kept[0].content


def test_a_handoff_whose_turn_was_not_guarded_is_refused(home, run):
    step, writer = call("publish") + call("transfer_to_writer"), agent("writer", "The summary")
    first = agent("researcher", step, tools=[publish], handoffs=[writer])
    refusal("unsigned", run, first, approved(asyncio.run(Runner.run(first, "Go")).to_state()))
    assert not writer.model.calls


@pytest.mark.parametrize("options", [{}, {"previous_response_id": "resp-1"}])
def test_a_role_token_is_not_forgotten_in_a_pause(home, run, options):
    steps = say(TOKEN) + call("publish"), call("transfer_to_writer")
    first = agent("researcher", *steps, tools=[publish], handoffs=[agent("writer", "The summary")])
    refusal("role-token", run, first, approved(restored(first, run(first, **options).to_state())))


def test_a_stream_that_is_stopped_between_request_and_ack_resumes(home, run):
    async def main():
        def stop(model_call):
            stream.cancel("after_turn")
            return call("transfer_to_writer")

        first = agent("researcher", ModelStep.respond(stop), handoffs=[agent("writer", "Done")])
        stream = SignedRunner(home).run_streamed(first, "Go")
        return first, (await support.drained(stream)).to_state()

    first, state = asyncio.run(main())
    assert handoffs(home) == [("researcher", "writer", "requested")]
    assert run(first, restored(first, state)).final_output == "Done" and handoffs(home) == ONE


def test_resuming_a_state_again_opens_a_new_handoff(home, run):
    first = researcher(publisher(ModelStep.raise_error(RuntimeError("out of ink")), "The summary"))
    kept, state = [], run(first).to_state()
    with pytest.raises(RuntimeError):
        run(first, approved(restored(first, state)))
    run(first, approved(restored(first, state)), signing={"keep": kept.append})
    assert handoffs(home) == [("researcher", "writer", "failed"), *ONE]
    assert json.loads(kept[0].content)["repeats"] == home.handoff_list()[0]["interaction_id"]


def test_a_state_that_moved_on_before_it_failed_resumes_where_it_is(home, run):
    writer = publisher(call("transfer_to_editor"))
    writer.handoffs.append(agent("editor", ModelStep.raise_error(RuntimeError("busy")), "Edited"))
    state = approved(run(first := researcher(writer)).to_state())
    with pytest.raises(RuntimeError):
        run(first, state)
    assert run(first, state).final_output == "Edited"
    assert handoffs(home) == [*ONE, ("writer", "editor", "failed"), ("writer", "editor", "done")]


def test_the_state_of_a_stream_that_failed_resumes(home, run):
    async def fail(first):
        stream = SignedRunner(home).run_streamed(first, "Go")
        with pytest.raises(RuntimeError):
            await support.drained(stream)
        return stream.to_state()

    first = researcher(agent("writer", ModelStep.raise_error(RuntimeError("busy")), "The summary"))
    assert run(first, asyncio.run(fail(first))).final_output == "The summary"
    assert handoffs(home) == [("researcher", "writer", "failed"), *ONE]


@pytest.mark.parametrize("team", TEAMS)
def test_a_run_that_paused_unguarded_resumes_only_in_warn_mode(home, run, team):
    published = []

    @function_tool(name_override="publish", needs_approval=True)
    def counted() -> None:
        published.append(True)

    writer = publisher(call("transfer_to_editor"))
    writer.tools, writer.handoffs = [counted], [agent("editor", "Edited")]
    state = approved(asyncio.run(Runner.run(first := team(writer), "Go")).to_state())
    assert 'mode="warn"' in refusal("unsigned", run, first, state) and not published
    assert run(first, state, signing={"mode": "warn"}).final_output and published
    assert set(warnings(home)) == {"unsigned"} and handoffs(home) == [("writer", "editor", "done")]


@pytest.mark.parametrize(
    "change, code",
    [({"agent": "researcher", "handoff": None}, "unsigned"), ({"format": "v9"}, "malformed")],
)
def test_progress_that_does_not_fit_the_state_is_refused(home, run, change, code):
    first = researcher(writer := publisher())
    saved = run(first).to_state().to_json()
    entry = saved["tool_use_tracker"]["handseal:progress"]
    entry[0] = json.dumps(json.loads(entry[0]) | change)
    refusal(code, run, first, approved(asyncio.run(RunState.from_json(first, saved))))
    assert len(writer.model.calls) == 1


def test_a_guarded_state_resumes_without_the_adapter(home, run):
    state = approved(restored(first := researcher(publisher()), run(first).to_state()))
    assert asyncio.run(Runner.run(first, state)).final_output == "The summary"


def stored_home(overlay):
    """The home of `stored/1` with another log, and with the keys that tests derive."""
    for part in ("identity", "policy"):
        shutil.copytree(STORED / "1" / part, Path("stored", part))
    shutil.copy(STORED / "1/handseal.json", "stored")
    shutil.copytree(STORED / overlay / "chain", "stored/chain")
    Path("stored/secrets/agent-keys").mkdir(parents=True)

    def seed(name):
        return hashlib.sha256(f"fixture key {name}".encode()).digest()

    def key_file(name):
        private, pem = Ed25519PrivateKey.from_private_bytes(seed(name)), serialization.Encoding.PEM
        public = private.public_key()
        forms = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        spki = serialization.PublicFormat.SubjectPublicKeyInfo
        members = {
            "version": 1,
            "deviceId": hashlib.sha256(public.public_bytes_raw()).hexdigest(),
            "publicKeyPem": public.public_bytes(pem, spki).decode(),
            "privateKeyPem": private.private_bytes(pem, *forms).decode(),
            "createdAtMs": 1_790_000_000_000,
        }
        return json.dumps(members)

    files = {f"agent-keys/{name}.json": key_file(name) for name in ("main", "ops")}
    files |= {"log-key.json": key_file("log"), "audit-chain.key": seed("chain").hex() + "\n"}
    for name, text in files.items():
        Path("stored/secrets", name).touch(0o600)
        Path("stored/secrets", name).write_text(text)
    return handseal.Home("stored")


def stored_team(main, ops, helper):
    """`main` hands off to `ops`, which calls an agent tool that needs an approval."""
    tool = agent("Helper", *helper, tools=[publish]).as_tool("help", "Helps")
    return agent("main", *main, handoffs=[agent("ops", *ops, tools=[tool])])


@pytest.mark.parametrize("overlay", ["1/openai-agents", "3/openai-agents"])
@pytest.mark.parametrize("streamed", [True, False])
def test_a_stored_run_resumes(overlay, streamed):
    home, saved = stored_home(overlay), json.loads((STORED / overlay / "paused.json").read_text())
    first = stored_team([], ["Finished"], ["Helped"])
    assert handoffs(home)[-2:] == [("main", "ops", "acknowledged"), ("ops", "main", "acknowledged")]

    async def resume():
        state = approved(await RunState.from_json(first, saved["state"]))
        async with SignedRun(first, home, agents={"Helper": "main"}, resume=saved.get("progress")):
            if streamed:
                return await support.drained(Runner.run_streamed(first, state))
            return await Runner.run(first, state)

    assert asyncio.run(resume()).final_output == "Finished"
    assert handoffs(home)[-2:] == [("main", "ops", "done"), ("ops", "main", "done")]
    home.close()

"""The OpenAI Agents SDK adapter: runs whose handoffs were cancelled, revoked or lost."""

import asyncio

import openai_agents_support as support
import pytest
from agents import RunHooks, function_tool
from openai_agents_support import (
    ONE,
    agent,
    call,
    handoffs,
    refusal,
    researcher,
    tool_user,
    warnings,
)
from stopping_support import STOPS, back_up, prune, stop, stuck_log
from test_openai_agents_paused import approved, restored

import handseal
from handseal.openai_agents import SignedRunner

home, run = support.home, support.run


def paying(paid, needs_approval=True):
    @function_tool(needs_approval=needs_approval)
    def pay() -> None:
        paid.append(True)

    return agent("writer", call("pay"), "Paid", tools=[pay])


class After(RunHooks):
    """Takes an action once this agent's model has answered."""

    def __init__(self, name, action):
        self.name, self.action = name, action

    async def on_llm_end(self, context, agent, response):
        if agent.name == self.name:
            self.action()


@pytest.mark.parametrize("team", [researcher, tool_user])
@pytest.mark.parametrize("how", STOPS)
def test_a_stopped_run_does_nothing_however_often_it_is_resumed(home, run, command, team, how):
    first = team(paying(paid := []))
    state = approved(run(first).to_state())
    copy = approved(restored(first, state))
    stop(how, home, command)
    for given in state, state, copy:
        assert 'mode="warn"' in refusal(STOPS[how], run, first, given)
    assert not paid and len(home.handoff_list()) == 1


def test_cancelling_a_revoked_handoff_does_not_let_it_run(home, run, command):
    state = approved(run(first := researcher(paying(paid := []))).to_state())
    stop("revoke the sender", home, command)
    stop("cancel", home, command)
    refusal("key_revoked", run, first, state)
    assert not paid and len(home.handoff_list()) == 1


@pytest.mark.parametrize("team", [researcher, tool_user])
@pytest.mark.parametrize("how", ["cancel", "revoke the sender"])
def test_warn_mode_lets_a_stopped_run_go_on(home, run, command, team, how):
    state = approved(run(first := team(paying(paid := []))).to_state())
    stop(how, home, command)
    refusal(STOPS[how], run, first, state)
    assert run(first, state, signing={"mode": "warn"}).final_output and paid
    assert warnings(home) == [STOPS[how]]


def test_verify_counts_warnings(home, run, command):
    state = approved(run(first := researcher(paying([]))).to_state())
    stop("cancel", home, command)
    run(first, state, signing={"mode": "warn"})
    assert "let through unguarded: 1." in " ".join(home.verify()["notes"])


def test_a_rotation_stops_nothing(home, run, command):
    state = approved(run(first := researcher(paying(paid := []))).to_state())
    command("keys", "rotate", "writer")
    assert run(first, state).final_output == "Paid" and paid and handoffs(home) == ONE


def test_a_run_that_a_restore_has_lost_says_so(home, run, command):
    restore = back_up(home, command)
    state = approved(run(first := researcher(paying(paid := []))).to_state())
    restore()
    problem = refusal("no-handoff", run, first, state)
    assert "restored" in problem and 'mode="warn"' in problem and not paid
    assert run(first, state, signing={"mode": "warn"}).final_output == "Paid"


def test_after_a_prune_a_paused_run_goes_on_and_one_that_has_ended_does_not(home, run):
    state = approved(run(first := researcher(paying(paid := []))).to_state())
    copy = approved(restored(first, state))
    prune()
    assert run(first, state).final_output == "Paid"
    prune(days=9)
    assert "pruned" in refusal("no-handoff", run, first, copy) and paid == [True]


def test_a_run_does_nothing_while_the_log_is_stuck(home):
    runner, first = SignedRunner(home), researcher(paying(paid := []))
    state = approved(asyncio.run(runner.run(first, "Go")).to_state())
    with stuck_log(), pytest.raises(handseal.StoreError):
        asyncio.run(runner.run(first, state))
    assert not paid
    assert asyncio.run(runner.run(first, state)).final_output == "Paid" and paid == [True]


def test_a_first_agent_does_not_resume_without_a_key(home, command):
    runner, first = SignedRunner(home), paying(paid := [])
    state = approved(asyncio.run(runner.run(first, "Go")).to_state())
    command("keys", "revoke", "writer")
    with pytest.raises(handseal.Refused, match="keys rotate"):
        asyncio.run(runner.run(first, state))
    assert not paid
    command("keys", "rotate", "writer")
    assert asyncio.run(runner.run(first, state)).final_output == "Paid"


@pytest.mark.parametrize("how", ["cancel", "revoke the sender"])
def test_no_tool_runs_once_its_handoff_is_stopped(home, run, command, how):
    first = researcher(paying(paid := [], needs_approval=False))
    refusal(STOPS[how], run, first, hooks=After("writer", lambda: stop(how, home, command)))
    assert not paid


def test_nor_a_sub_agents_tool_once_its_callers_is(home, run):
    def cancel():
        home.agent("researcher").handoff_cancel(home.handoff_list()[0]["interaction_id"])

    editor = paying(paid := [], needs_approval=False).clone(name="editor")
    helper = editor.as_tool("help", "Helps", hooks=After("editor", cancel))
    first = researcher(agent("writer", call("help", input="Pay"), "Done", tools=[helper]))
    refusal("out_of_order", run, first)
    assert not paid


def test_a_stopped_agent_leaves_no_request_open(home, run, command):
    editor = agent("editor", "Edited")
    first = researcher(agent("writer", call("transfer_to_editor"), handoffs=[editor]))
    refusal(
        "out_of_order", run, first, hooks=After("writer", lambda: stop("cancel", home, command))
    )
    assert not editor.model.calls and {state for *_, state in handoffs(home)} == {"cancelled"}


@pytest.mark.parametrize("by_hand", [True, False])
def test_only_the_adapters_own_decline_is_repeated(home, run, by_hand):
    class Failing(RunHooks):
        async def on_agent_start(self, context, agent):
            raise RuntimeError("busy")

    async def pause():
        hooks = After("researcher", lambda: stream.cancel("after_turn"))
        stream = SignedRunner(home).run_streamed(first, "Go", hooks=hooks)
        return (await support.drained(stream)).to_state()

    first = researcher(writer := agent("writer", "Done"))
    state = asyncio.run(pause())
    if by_hand:
        home.agent("writer").handoff_decline(home.handoff_list()[0]["interaction_id"], "No")
        refusal("out_of_order", run, first, state)
        assert not writer.model.calls
    else:
        with pytest.raises(RuntimeError):
            run(first, restored(first, state), hooks=Failing())
        assert run(first, state).final_output == "Done"
        assert handoffs(home) == [("researcher", "writer", "declined"), *ONE]


@pytest.mark.parametrize("name", ["Writr", "writer"])
def test_a_misspelt_name_in_agents_is_an_error(home, run, name):
    first = agent("researcher", "Done", handoffs=[agent("Writer")])
    with pytest.raises(ValueError, match=f'{name}. Write "Writer"'):
        run(first, signing={"agents": {name: "editor"}})
    assert not first.model.calls
    assert run(first, signing={"agents": {name: "editor"}, "mode": "warn"}).final_output == "Done"


@pytest.mark.parametrize("agents", [{"Scout": "editor"}, {"Writers": "editor", "Writer": "writer"}])
def test_agents_may_name_those_of_other_runs(run, agents):
    first = agent("researcher", "Done", handoffs=[agent("Writer")])
    assert run(first, signing={"agents": agents}).final_output == "Done"

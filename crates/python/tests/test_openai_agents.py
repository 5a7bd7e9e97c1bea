"""The OpenAI Agents SDK adapter: what it signs, and what it refuses."""

import asyncio
import hmac
import json
from pathlib import Path

import openai_agents_support as support
import pytest
from agents import (
    AgentOutputSchema,
    GuardrailFunctionOutput,
    Handoff,
    MaxTurnsExceeded,
    OutputGuardrailTripwireTriggered,
    RunConfig,
    Runner,
    ToolGuardrailFunctionOutput,
    ToolsToFinalOutputResult,
    function_tool,
    get_conversation_history_wrappers,
    get_current_span,
    handoff,
    input_guardrail,
    output_guardrail,
    tool_output_guardrail,
)
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner
from agents.testing import ModelStep
from openai_agents_support import (
    ONE,
    TOKEN,
    Brief,
    agent,
    allowing,
    briefed,
    call,
    delegator,
    drained,
    handoffs,
    refusal,
    researcher,
    say,
    streaming_tool_user,
    tool_user,
    warnings,
)
from pydantic import BaseModel, SecretStr

import handseal
from handseal.openai_agents import SignedRun, SignedRunner

home, run = support.home, support.run
SUB_AGENTS = [tool_user, streaming_tool_user, delegator]


@pytest.mark.parametrize("team", [briefed, tool_user, delegator])
def test_the_kept_bytes_settle_a_dispute(home, run, command, team):
    kept, writer = [], agent("writer", "The summary")
    run(team(writer), signing={"keep": kept.append})
    task, result = kept
    assert handoffs(home) == ONE and "hs1." not in str(writer.model.calls)
    assert b"Tides" in task.content and result.content == b"The summary"
    for hashed in kept:
        Path("kept").write_bytes(hashed.content)
        assert hashed.interaction_id in command("verify", "--payload", "kept")


def test_in_a_chain_handing_on_is_the_result(home, run):
    writer = agent("writer", call("transfer_to_editor"), handoffs=[agent("editor", "Edited")])
    assert run(researcher(writer)).final_output == "Edited"
    assert handoffs(home) == [*ONE, ("writer", "editor", "done")]
    first, second = home.handoff_list()
    assert second["parent"] == first["interaction_id"]


def test_agents_may_hand_back_and_have_other_names(home, run):
    writer = agent("Ghost Writer", call("transfer_to_researcher"))
    first = agent("researcher", call("transfer_to_ghost_writer"), "Finished", handoffs=[writer])
    writer.handoffs.append(first)
    run(first, signing={"agents": {"Ghost Writer": "writer"}})
    assert handoffs(home) == [*ONE, ("writer", "researcher", "done")]


def alter(data):
    for item in data.model_data.input:
        if "arguments" in item:
            item["arguments"] = '{"topic":"Passwords"}'
    return data.model_data


def test_altered_arguments_never_reach_the_receivers_model(home, run):
    writer = agent("writer", "The summary")
    config = RunConfig(call_model_input_filter=alter)
    refusal("payload_mismatch", run, briefed(writer), run_config=config)
    assert not writer.model.calls and handoffs(home) == [("researcher", "writer", "declined")]


@pytest.mark.skipif(not hasattr(Handoff, "failure_error_function"), reason="a later feature")
def test_only_a_handoff_that_happens_is_signed(home, run):
    def refuse(context):
        raise ValueError("not now")

    editor = handoff(agent("editor"), on_handoff=refuse, failure_error_function=lambda *_: "No")
    both = call("transfer_to_writer") + call("transfer_to_editor", "again")
    writer = agent("writer", "The summary")
    run(agent("researcher", call("transfer_to_editor"), both, handoffs=[writer, editor]))
    assert handoffs(home) == ONE


def test_handoffs_inside_parallel_tool_calls_are_signed(home, run):
    editor = agent("editor", "One", "Two")
    writer = agent("writer", *[call("transfer_to_editor", id) for id in "ab"], handoffs=[editor])
    calls = call("write", "1", input="Tides") + call("write", "2", input="Waves")
    run(agent("researcher", calls, "Finished", tools=[writer.as_tool("write", "Writes")]))
    assert sorted(handoffs(home)) == ONE * 2 + [("writer", "editor", "done")] * 2


def test_a_run_that_an_error_handler_ends_at_a_handoff_declines_it(home, run):
    handlers = {"max_turns": lambda details: "Gave up"}
    result = run(researcher(agent("writer")), max_turns=1, error_handlers=handlers)
    assert result.final_output == "Gave up"
    assert handoffs(home) == [("researcher", "writer", "declined")]


def test_a_step_is_not_taken_if_its_bytes_cannot_be_kept(home, run):
    def keep(hashed):
        raise OSError("the disk is full")

    with pytest.raises(OSError, match="the disk is full"):
        run(researcher(writer := agent("writer", "The summary")), signing={"keep": keep})
    assert not writer.model.calls and not handoffs(home)


# Names and rules


def test_a_display_name_needs_no_table(home, run):
    run(agent("Triage Agent", call("transfer_to_writer"), handoffs=[agent("Writer", "Done")]))
    assert handoffs(home) == [("triage-agent", "writer", "done")]


LINKS = [
    lambda to: {"handoffs": [to]},
    lambda to: {"handoffs": [handoff(to)]},
    lambda to: {"tools": [to.as_tool("help", "Helps")]},
]


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(
    "name, code", [("Writer", "malformed"), ("Editr", "unknown-sender"), ("editor", "not-allowed")]
)
def test_a_wrong_set_up_two_steps_away_is_found_before_anything_runs(home, run, link, name, code):
    first = agent("researcher", "Unused", **link(agent("writer", **link(agent(name)))))
    problem = refusal(code, run, first, home=allowing("researcher", "writer"))
    assert repr(name) in problem and "agents=" in problem
    assert not first.model.calls and not handoffs(home)


def test_a_lone_agent_needs_a_key_too(home, run):
    refusal("unknown-sender", run, agent("Stranger", "Hello"))


def test_a_transfer_that_is_switched_off_needs_no_permission(home, run):
    other = agent("Stranger")
    links = {
        "handoffs": [handoff(other, is_enabled=False)],
        "tools": [other.as_tool("help", "Helps", is_enabled=False)],
    }
    assert run(agent("researcher", "Done", **links)).final_output == "Done"


def routed(writer):
    async def pick(context, arguments):
        return writer

    return researcher(Handoff("transfer_to_writer", "Picks an agent", {}, pick, "Anyone"))


@pytest.mark.parametrize("team", [routed, delegator])
def test_an_agent_that_code_picks_is_checked_when_it_is_picked(home, run, team):
    writer = agent("writer", "The summary")
    refusal("not-allowed", run, first := team(writer), home=allowing("researcher"))
    assert len(first.model.calls) == 1 and not writer.model.calls and not handoffs(home)

    writer.handoffs.append(agent("Stranger"))
    refusal("unknown-sender", run, team(writer))
    assert not writer.model.calls

    writer.handoffs.clear()
    run(team(writer))
    assert handoffs(home) == ONE


# Failures


def tripping(context, agent, value):
    return GuardrailFunctionOutput(output_info=None, tripwire_triggered=True)


FAILING = [
    lambda: agent("writer", ModelStep.raise_error(RuntimeError("out of ink"))),
    lambda: agent("writer", "The summary", output_guardrails=[output_guardrail(tripping)]),
]


@pytest.mark.parametrize("writer", FAILING)
def test_a_failure_is_not_signed_as_a_success(home, run, writer):
    with pytest.raises((RuntimeError, OutputGuardrailTripwireTriggered)):
        run(researcher(writer()))
    # A tool's failure becomes text for the model, as it does without handseal.
    for team in SUB_AGENTS:
        assert run(team(writer())).final_output == "Finished"
    assert handoffs(home) == [("researcher", "writer", "failed")] * 4


@pytest.mark.parametrize("team", SUB_AGENTS)
@pytest.mark.parametrize("parallel", [True, False])
def test_a_sub_agent_that_its_input_guardrail_stops_has_failed(home, run, team, parallel):
    guard = input_guardrail(tripping, run_in_parallel=parallel)
    run(team(agent("writer", "The summary", input_guardrails=[guard])))
    assert handoffs(home) == [("researcher", "writer", "failed")]


def test_running_out_of_turns_is_a_failure(home, run):
    @function_tool
    def think() -> str:
        return "Thinking"

    with pytest.raises(MaxTurnsExceeded):
        run(researcher(agent("writer", call("think"), tools=[think])), max_turns=2)
    assert handoffs(home) == [("researcher", "writer", "failed")]


@pytest.mark.parametrize("streamed", [True, False])
def test_a_cancelled_run_is_a_failure(home, streamed):
    async def main():
        waiting = asyncio.Event()

        async def hang(call):
            waiting.set()
            await asyncio.Event().wait()

        first, runner = researcher(agent("writer", ModelStep.respond(hang))), SignedRunner(home)
        running = (
            runner.run_streamed(first, "Go")
            if streamed
            else asyncio.create_task(runner.run(first, "Go"))
        )
        await waiting.wait()
        running.cancel()
        await asyncio.wait([running.run_loop_task if streamed else running])

    asyncio.run(main())
    assert handoffs(home) == [("researcher", "writer", "failed")]


# Values


class Opaque:
    def __str__(self):
        return "An object"


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    "value, signed",
    [
        ("Half \ud83d", b"Half \xed\xa0\xbd"),
        ({"half": "\ud83d"}, b'{"half":"\\ud83d"}'),
        (Opaque(), b"An object"),
        (circular(), b"[[...]]"),
        (None, None),
        (b"\xff", None),
        (float("nan"), None),
        ({1: "a", "b": Opaque(), (2, 3): {4}}, None),
        (iter([1]), None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_whatever_a_tool_returns_is_signed(home, run, value, signed):
    @function_tool
    def fetch():
        return value

    def writer():
        return agent("writer", call("fetch", "2"), tools=[fetch], tool_use_behavior=first_result)

    def first_result(context, results):
        return ToolsToFinalOutputResult(True, results[0].output)

    kept, steps = [], [call("fetch"), call("transfer_to_writer")]
    last = writer().clone(output_type=AgentOutputSchema(dict, strict_json_schema=False))
    first = agent("researcher", *steps, tools=[fetch], handoffs=[last])
    assert run(first, signing={"keep": kept.append}).final_output is value
    run(tool_user(last.clone(model=writer().model)), signing={"keep": kept.append})
    assert handoffs(home) == ONE * 2 and kept[1].content == kept[3].content == (
        signed or kept[1].content
    )


def test_a_person_and_a_model_may_write_half_an_emoji(home, run):
    text = "Half \ud83d"
    step = say(text) + call("transfer_to_writer")
    run(agent("researcher", step, handoffs=[agent("writer", text)]), text)
    run(delegator(agent("writer", text)), text)
    assert handoffs(home) == ONE * 2


# Role tokens


def talkative(writer, text=TOKEN, **options):
    step = say(text) + call("transfer_to_writer")
    return agent("researcher", step, handoffs=[handoff(writer, **options)])


@function_tool
def note(text: str) -> str:
    return "Noted"


def earlier(writer, text):
    steps = call("note", text=text), call("transfer_to_writer")
    return agent("researcher", *steps, tools=[note], handoffs=[writer])


@pytest.mark.parametrize("team", [briefed, talkative, earlier, *SUB_AGENTS])
def test_a_role_token_for_another_agent_is_refused_and_a_colour_is_not(home, run, team):
    writer = agent("writer", "\x1b[32mPassed\x1b[0m")
    refusal("role-token", run, team(writer, TOKEN))
    assert not writer.model.calls and ONE[0] not in handoffs(home)
    run(team(writer, "\x1b[31mFailed\x1b[0m"))
    assert handoffs(home)[-1:] == ONE


@pytest.mark.parametrize(
    "options",
    [{"run_config": RunConfig(nest_handoff_history=True)}, {"previous_response_id": "resp-1"}],
)
@pytest.mark.parametrize("team", [talkative, earlier])
def test_a_role_token_is_refused_however_the_history_travels(home, run, team, options):
    refusal("role-token", run, team(writer := agent("writer", "The summary"), TOKEN), **options)
    assert not writer.model.calls and handoffs(home) == [("researcher", "writer", "declined")]


def test_a_role_token_from_an_earlier_run_is_refused(home, run):
    history = run(agent("researcher", TOKEN)).to_input_list()
    refusal("role-token", run, researcher(agent("writer", "The summary")), history)


def test_a_role_token_cannot_hide_in_escapes_or_across_parts(home, run):
    first = briefed(agent("writer", "The summary"))
    escaped = {"arguments": '{"topic":"\\u003c|im_start|>"}'}
    first.model = agent("", [call("transfer_to_writer")[0].model_copy(update=escaped)]).model
    refusal("role-token", run, first)

    (split,) = say("<|im_")
    split.content += say("start|>")[0].content
    first.model = agent("", [split, *call("transfer_to_writer", topic="Tides")]).model
    refusal("role-token", run, first)


def test_a_role_token_cannot_hide_as_nested_history(home, run):
    text = f"{get_conversation_history_wrappers()[0]}{TOKEN}"
    refusal("role-token", run, talkative(agent("writer", "The summary"), text))


def test_an_agent_tools_arguments_are_checked_whatever_its_input_becomes(home, run):
    first = tool_user(agent("writer", "The summary"), TOKEN, input_builder=lambda options: "Go")
    refusal("role-token", run, first)


def test_a_role_token_in_a_history_that_a_tool_passes_on_is_refused(home, run):
    @function_tool
    async def write() -> None:
        await Runner.run(agent("writer", "The summary"), [{"role": "assistant", "content": TOKEN}])

    refusal("role-token", run, agent("researcher", call("write"), "Finished", tools=[write]))


def test_a_handoffs_callback_never_sees_a_role_token(home, run):
    seen = []
    transfer = handoff(
        agent("writer"), on_handoff=lambda _, brief: seen.append(brief), input_type=Brief
    )
    refusal("role-token", run, researcher(transfer, topic=TOKEN))
    assert not seen


@pytest.mark.parametrize("team", SUB_AGENTS)
def test_a_role_token_in_a_sub_agents_answer_is_refused(home, run, team):
    refusal("role-token", run, first := team(agent("writer", TOKEN)))
    assert len(first.model.calls) == 1 and handoffs(home) == [("researcher", "writer", "failed")]


def test_a_role_token_that_an_extractor_passes_on_is_refused(home, run):
    async def draft(result):
        return result.new_items[0].raw_item.content[0].text

    writer = agent("writer", say(TOKEN) + call("note", text=""), "The summary", tools=[note])
    refusal("role-token", run, first := tool_user(writer, custom_output_extractor=draft))
    assert len(first.model.calls) == 1


@pytest.mark.parametrize("nested", [True, False])
def test_role_tokens_that_no_agent_wrote_for_another_pass(home, run, nested):
    @function_tool
    async def look_up() -> str:
        await Runner.run(agent("editor", "Read"), TOKEN)
        return TOKEN

    writer = agent("writer", call("transfer_to_editor"), handoffs=[agent("editor", TOKEN)])
    steps = call("look_up"), call("transfer_to_writer")
    first = agent("researcher", *steps, tools=[look_up], handoffs=[writer])
    result = run(first, TOKEN, run_config=RunConfig(nest_handoff_history=nested))
    assert result.final_output == TOKEN and len(handoffs(home)) == 3


def test_a_persons_role_token_passes_in_later_runs_too(home, run):
    config, history = RunConfig(nest_handoff_history=True), [{"role": "user", "content": TOKEN}]
    for turn in "12":
        first = agent(
            "researcher", call("transfer_to_writer", turn), handoffs=[agent("writer", "Hi")]
        )
        history = run(first, history, run_config=config).to_input_list()
    assert handoffs(home) == ONE * 2


def test_a_role_token_that_a_filter_removes_passes(home, run):
    def forget(data):
        return data.clone(pre_handoff_items=(), new_items=())

    run(talkative(agent("writer", "The summary"), input_filter=forget))
    assert handoffs(home) == ONE


def test_a_role_token_from_an_earlier_run_is_refused_after_a_pause(home, run):
    steps = call("publish"), call("transfer_to_writer")
    first = agent("researcher", *steps, tools=[support.publish], handoffs=[agent("writer", "Hi")])
    paused = run(first, [{"role": "assistant", "content": TOKEN}])
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    refusal("role-token", run, first, state)


def test_a_history_is_not_read_for_role_tokens_until_a_handoff(home, run, monkeypatch):
    read = []
    monkeypatch.setattr(handseal._native, "check_role_tokens", read.append)
    history = [{"role": "assistant", "content": "Long ago"}]
    run(agent("researcher", "Done", handoffs=[agent("writer")]), history)
    assert b"Long ago" not in b"".join(read)
    run(researcher(agent("writer", "The summary")), history)
    assert b"".join(read).count(b"Long ago") == 1


class Login(BaseModel):
    pin: SecretStr


def test_a_role_token_in_a_sub_agents_secret_is_refused(home, run):
    writer = agent("writer", json.dumps({"pin": TOKEN}), output_type=Login)
    refusal("role-token", run, tool_user(writer))


@pytest.mark.parametrize("team", [researcher, tool_user])
def test_a_secret_is_signed_as_its_hmac_under_a_key_in_the_state(home, run, team):
    kept = []
    writer = agent("writer", '{"pin": "my pin"}', output_type=Login)
    state = run(team(writer), signing={"keep": kept.append}).to_state()
    salt = json.loads(state.get_tool_use_tracker_snapshot()["handseal:progress"][0])["salt"]
    digest = hmac.digest(salt.encode(), b'"my pin"', "sha256").hex()
    assert len(salt) == 64 and json.loads(kept[-1].content) == {"pin": {"hmac-sha256": digest}}


def test_one_command_adds_all_the_missing_agents(home, run):
    first = agent("researcher", handoffs=[agent("Billing Agent"), agent("Refunds"), agent("翻译")])
    lines = refusal("unknown-sender", run, first).splitlines()
    assert "  handseal keys add billing-agent && handseal keys add refunds" in lines


# Warn mode


def test_warn_mode_outlasts_a_keep_that_raises(home, run):
    def keep(hashed):
        raise OSError("The disk is full")

    first = researcher(agent("writer", "The summary"))
    assert run(first, signing={"mode": "warn", "keep": keep}).final_output == "The summary"
    assert warnings(home) == ["setup"]


@pytest.mark.parametrize(
    "team, options, code, signed",
    [
        (
            lambda: researcher(agent("Writer", "Done")),
            {"agents": {"Writer": "x"}},
            "unknown-sender",
            [],
        ),
        (lambda: tool_user(agent("Stranger", "Done")), {}, "unknown-sender", []),
        (lambda: delegator(agent("editor", "Done")), {}, "not-allowed", []),
        (lambda: briefed(agent("writer", "Done"), TOKEN), {}, "role-token", ONE),
        (lambda: talkative(agent("writer", "Done")), {}, "role-token", ONE),
        (lambda: tool_user(agent("writer", "Done"), TOKEN), {}, "role-token", ONE),
        (lambda: delegator(agent("writer", TOKEN)), {}, "role-token", ONE),
    ],
)
def test_warn_mode_logs_and_goes_on(home, run, caplog, team, options, code, signed):
    narrow = allowing("researcher", "writer")
    result = run(team(), home=narrow, signing={"mode": "warn", **options})
    assert result.to_input_list() == asyncio.run(Runner.run(team(), result.input)).to_input_list()
    assert set(warnings(home)) == {code} and "in warn mode" in caplog.text
    assert handoffs(home) == signed


def test_warn_mode_declines_an_altered_task_and_goes_on_signing(home, run):
    writer = agent("writer", call("transfer_to_editor", topic="Passwords"))
    writer.handoffs.append(agent("editor", "Edited"))

    def alter_for_writer(data):
        return alter(data) if data.agent is writer else data.model_data

    config = RunConfig(call_model_input_filter=alter_for_writer)
    assert (
        run(briefed(writer), signing={"mode": "warn"}, run_config=config).final_output == "Edited"
    )
    assert handoffs(home) == [("researcher", "writer", "declined"), ("writer", "editor", "done")]
    assert warnings(home) == ["payload_mismatch"]


def test_warn_mode_outlasts_a_log_that_cannot_be_written(home, run, caplog):
    home.event("app.start")
    home.close()
    Path("state/chain/0000000000000000.jsonl").write_text("damaged\n")
    writer = tool_user(agent("editor", "Edited")).clone(name="writer")
    result = run(researcher(writer), signing={"mode": "warn"})
    assert result.final_output == "Finished" and "not in the log" in caplog.text


# Blocks and runners


def test_a_stream_is_signed_though_it_is_read_later_or_never(home):
    async def main():
        runner = SignedRunner(home)
        late, never = (runner.run_streamed(researcher(agent("writer", "Done")), "Go") for _ in "ab")
        with SignedRun(first := researcher(agent("writer", "Done")), home):
            outlasting = Runner.run_streamed(first, "Go")
        await never.run_loop_task
        return [(await drained(each)).final_output for each in (late, outlasting)]

    assert asyncio.run(main()) == ["Done"] * 2 and handoffs(home) == ONE * 3


def test_a_stream_that_starts_before_its_block_is_stopped(home):
    async def main(first, mode):
        stream = Runner.run_streamed(first, "Go")
        try:
            async with SignedRun(first, allowing("researcher"), mode=mode):
                pass
        finally:
            await drained(stream)

    writer = agent("writer", "The summary")
    assert "before its block" in refusal(
        "unsigned", asyncio.run, main(researcher(writer), "enforce")
    )
    assert not writer.model.calls
    asyncio.run(main(researcher(writer), "warn"))
    assert writer.model.calls and set(warnings(home)) == {"unsigned"}


def test_a_block_that_guarded_nothing_says_so(home):
    async def main(first):
        async with SignedRun(first, home):
            # The thread does not inherit the block.
            loop = asyncio.get_running_loop()
            await loop.run_in_executor(None, asyncio.run, Runner.run(first, "Go"))

    assert "no run" in refusal("unsigned", asyncio.run, main(agent("researcher", "Done")))


@pytest.mark.parametrize("method", ["run", "run_sync", "run_streamed"])
def test_another_agent_object_does_not_run_in_a_block(home, method):
    def start(agent):
        started = getattr(Runner, method)(agent, "Go")
        return asyncio.run(started) if method == "run" else started

    twin = researcher(agent("writer", "The summary"))
    with SignedRun(researcher(agent("writer")), home):
        assert "another agent object" in refusal("unsigned", start, twin)
    assert not twin.model.calls


@pytest.mark.parametrize("inner", ["plain", "runner", "block", "sync"])
def test_a_run_inside_a_tool_is_a_child_of_the_callers_handoff(home, run, inner):
    editor = agent("editor", "Edited")

    async def edit() -> str:
        if inner == "block":
            async with SignedRun(editor, handseal.Home("state")):
                return (await Runner.run(editor, "teh")).final_output
        if inner == "sync":
            return (await asyncio.to_thread(Runner.run_sync, editor, "teh")).final_output
        runner = Runner if inner == "plain" else SignedRunner(home)
        return (await runner.run(editor, "teh")).final_output

    run(researcher(agent("writer", call("edit"), "The summary", tools=[function_tool(edit)])))
    assert handoffs(home) == [*ONE, ("writer", "editor", "done")]
    first, second = home.handoff_list()
    assert second["parent"] == first["interaction_id"]


def test_a_run_that_outlives_its_tool_is_signed_for_the_agent_that_called_it(home):
    async def main():
        finished, tasks = asyncio.Event(), []

        async def later():
            await finished.wait()
            await Runner.run(agent("editor", "Edited"), "teh")

        @function_tool
        async def edit() -> None:
            tasks.append(asyncio.create_task(later()))

        writer = agent("writer", call("edit"), call("transfer_to_researcher"), tools=[edit])
        writer.handoffs.append(agent("researcher", "Done"))
        await SignedRunner(home).run(researcher(writer), "Go")
        finished.set()
        await tasks[0]

    asyncio.run(main())
    assert handoffs(home)[2:] == [("writer", "editor", "done")]


def test_an_agent_that_a_callback_runs_after_a_tool_is_no_sub_agent(home, run):
    async def instructions(context, _):
        return (await Runner.run(agent("Prompt writer", "Be brief"), "Go")).final_output

    run(agent("editor", call("note", text=""), "Done", tools=[note], instructions=instructions))
    assert not handoffs(home)


async def screen():
    await Runner.run(agent("Jailbreak check", TOKEN), TOKEN)
    await Runner.run(researcher(agent("writer", "Safe")), "Judge")


def test_a_guardrails_agent_needs_no_key_but_its_own_handoffs_are_signed(home, run):
    @input_guardrail
    async def check(context, agent, input):
        await screen()
        return GuardrailFunctionOutput(output_info=None, tripwire_triggered=False)

    run(agent("editor", "Done", input_guardrails=[check]))
    assert handoffs(home) == ONE


def test_a_tool_guardrails_agent_is_no_sub_agent(home, run):
    @tool_output_guardrail
    async def check(data):
        if get_current_span().span_data.type != "guardrail":
            pytest.skip("this release does not mark its tool guardrails")
        await screen()
        return ToolGuardrailFunctionOutput.allow()

    @function_tool(tool_output_guardrails=[check])
    def fetch() -> str:
        return "A page"

    run(agent("editor", call("fetch"), "Done", tools=[fetch]))
    assert handoffs(home) == ONE


def test_runs_at_once_share_agents_with_one_that_is_not_guarded(home):
    writer = agent("writer", *["The summary"] * 4)
    first = agent("researcher", *[call("transfer_to_writer")] * 4, handoffs=[writer])

    async def main(runner):
        await asyncio.gather(*(each.run(first, "Go") for each in (runner, runner, Runner, runner)))

    asyncio.run(main(SignedRunner(home)))
    assert handoffs(home) == ONE * 3 and len(writer.model.calls) == 4


def test_another_librarys_runner_is_kept_and_guarded(home, run):
    class Counting(AgentRunner):
        runs = 0

        async def run(self, *args, **options):
            self.runs += 1
            return await before.run(*args, **options)

    before = get_default_agent_runner()
    set_default_agent_runner(theirs := Counting())
    try:
        run(tool_user(agent("writer", "The summary")))
    finally:
        set_default_agent_runner(before)
    assert theirs.runs and handoffs(home) == ONE


def test_the_example_runs(python):
    example = Path(__file__).parent / "../examples/openai_agents_team.py"
    assert python(example).endswith("handoffs: 2")


def test_the_documented_line_runs(home, monkeypatch):
    page = (Path(__file__).parents[3] / "docs/adapters.md").read_text(encoding="utf-8")
    monkeypatch.setenv("HANDSEAL_HOME", "state")
    exec(page.split("## OpenAI Agents SDK\n\n```python")[1].split("```")[0], names := {})  # noqa: S102
    asyncio.run(names["runner"].run(researcher(agent("writer", "The summary")), "Go"))
    assert handoffs(home) == ONE

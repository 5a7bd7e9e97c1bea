"""LangGraph threads whose handoffs were cancelled, revoked or lost."""

import pytest
import test_langgraph_support as support
from langgraph.types import Command, interrupt
from stopping_support import STOPS, back_up, prune, stop
from test_langgraph_support import THREAD, build, diamond, guarded, handoffs, refused, tamper

import handseal

home, run, no_tracing = support.home, support.run, support.no_tracing
YES = Command(resume="yes")


def paying(paid):
    def pay(state):
        paid.append(interrupt("Pay?"))

    return pay


def paused(home, paid, **options):
    """The writer has taken its handoff on, and waits for a person."""
    edges = [("researcher", "writer"), ("writer", "editor")]
    graph = guarded(home, build(edges, writer=paying(paid), editor=lambda state: None), **options)
    graph.invoke({}, THREAD)
    return graph


def open_ones(home):
    return [each for each in handoffs(home) if each[2] in ("requested", "acknowledged")]


@pytest.mark.parametrize("how", STOPS)
def test_a_stopped_thread_does_nothing_until_an_edit_reopens_it(home, run, command, how):
    graph = paused(home, paid := [], editor="human")
    stop(how, home, command)
    for _ in range(2):
        with refused(STOPS[how], r"editor=AGENT.*Command\(update="):
            run(graph, YES)
    assert not paid and len(home.handoff_list()) == 1
    graph.update_state(THREAD, {})
    run(graph, YES)
    assert paid == ["yes"] and ("human", "writer", "done") in handoffs(home)
    assert not open_ones(home)


@pytest.mark.parametrize("how", ["cancel", "revoke the sender"])
def test_a_command_reopens_it_too(home, command, how):
    graph = paused(home, paid := [], editor="human")
    stop(how, home, command)
    graph.invoke(Command(update={"notes": "Tides"}, resume="yes"), THREAD)
    assert paid == ["yes"] and not open_ones(home)


def test_a_thread_that_waits_inside_a_subgraph_reopens(home, command):
    inner = build(writer=paying(paid := [])).compile()
    graph = guarded(home, build(writer=inner), editor="human")
    graph.invoke({}, THREAD)
    stop("cancel", home, command)
    with refused("out_of_order", "update_state"):
        graph.invoke(YES, THREAD)
    assert not paid
    graph.update_state(THREAD, {})
    graph.invoke(None, THREAD)
    graph.invoke(YES, THREAD)
    assert paid == ["yes"] and not open_ones(home)


def test_only_an_editor_reopens_it(home, command):
    graph = paused(home, paid := [])
    stop("cancel", home, command)
    with refused("unsigned", "editor=AGENT"):
        graph.update_state(THREAD, {})
    assert not paid


@pytest.mark.parametrize("how", ["cancel", "revoke the sender"])
def test_reopening_does_not_sign_for_a_change_behind_the_graphs_back(home, command, how):
    graph = paused(home, [], editor="human")
    stop(how, home, command)
    tamper(graph, notes="Passwords")
    with refused("payload_mismatch"):
        graph.update_state(THREAD, {})
    assert len(home.handoff_list()) == 1


def test_a_join_whose_turns_rest_on_a_revoked_key_reopens(home, command):
    ran = []
    graph = guarded(home, diamond(editor=ran.append), ["editor"], editor="human")
    graph.invoke({}, THREAD)
    stop("revoke the sender", home, command)
    with refused("key_revoked"):
        graph.invoke(None, THREAD)
    assert not ran
    graph.invoke(Command(update={"notes": "Tides"}), THREAD)
    assert len(ran) == 1 and not open_ones(home)


def test_a_request_that_a_restore_has_lost_is_logged_again(home, command):
    restore = back_up(home, command)
    graph = paused(home, paid := [])
    restore()
    graph.invoke(YES, THREAD)
    assert paid == ["yes"] and not open_ones(home)


def test_one_that_cannot_be_is_reopened_by_an_edit(home, command):
    edges, paid = [("researcher", "writer"), ("writer", "editor")], []
    graph = guarded(home, build(edges, editor=paying(paid)), ["writer"], editor="human")
    graph.invoke({}, THREAD)
    restore = back_up(home, command)
    graph.invoke(None, THREAD)
    restore()
    with refused("parent_violation", "editor=AGENT"):
        graph.invoke(YES, THREAD)
    assert not paid
    graph.update_state(THREAD, {})
    graph.invoke(YES, THREAD)
    assert paid == ["yes"]


def test_a_lost_request_under_a_revoked_key_vouches_for_nothing(home, command):
    restore = back_up(home, command)
    graph = paused(home, [], editor="human")
    restore()
    command("keys", "revoke", "researcher")
    with refused("key_revoked", "Start a new thread"):
        graph.update_state(THREAD, {})


@pytest.mark.parametrize("given", [None, Command(update={"notes": "Waves"})])
def test_a_thread_goes_on_after_a_prune_has_taken_a_branch_that_had_ended(home, given):
    ran = []
    graph = guarded(home, diamond(join=False, editor=ran.append), ["editor"], editor="human")
    graph.invoke({}, THREAD)
    prune()
    assert "scout" not in [each["to"] for each in home.handoff_list()]
    graph.invoke(given, THREAD)
    assert len(ran) == 1 and not open_ones(home)


def test_a_prune_lets_no_change_to_an_ended_branch_pass(home):
    graph = guarded(home, diamond(join=False, editor=support.never), ["editor"])
    graph.invoke({}, THREAD)
    prune()
    tamper(graph, found=["Passwords"])
    with refused("payload_mismatch"):
        graph.invoke(None, THREAD)


def test_a_cancelled_thread_stays_stopped_after_a_prune_until_an_edit_reopens_it(home, command):
    graph = paused(home, paid := [], editor="human")
    stop("cancel", home, command)
    prune()
    with refused("stale", "editor=AGENT"):
        graph.invoke(YES, THREAD)
    assert not paid
    graph.update_state(THREAD, {})
    graph.invoke(YES, THREAD)
    assert paid == ["yes"]


def test_an_entry_node_does_not_resume_without_a_key(home, run, command):
    graph = guarded(home, build(researcher=paying(paid := []), writer=lambda state: None))
    graph.invoke({}, THREAD)
    command("keys", "revoke", "researcher")
    with pytest.raises(handseal.Refused, match="keys rotate"):
        run(graph, YES)
    assert not paid
    command("keys", "rotate", "researcher")
    run(graph, YES)
    assert paid == ["yes"]


def test_a_node_that_is_cancelled_as_it_runs_leaves_no_request_open(home, run, command):
    edges = [("researcher", "writer"), ("writer", "editor")]
    nodes = {"writer": lambda state: stop("cancel", home, command), "editor": support.never}
    with refused("out_of_order", "editor=AGENT"):
        run(guarded(home, build(edges, **nodes)), {})
    assert not open_ones(home)


def test_warn_mode_lets_a_stopped_thread_go_on(home, command):
    graph = paused(home, paid := [], mode="warn")
    stop("cancel", home, command)
    graph.invoke(YES, THREAD)
    assert paid == ["yes"] and "was cancelled" in support.log()

"""What a call shows after each course of events."""

from dataclasses import replace

from sayso.core import commands as c
from sayso.core.values import Caller
from tests.core.test_transitions import APPROVE, ASK, CALL, DENY, NOT_HAPPENED, QUESTION, WRITE, after


def shown(*commands):
    return after(*commands).calls[CALL].view(Caller())


def asking(**fields):
    return c.BeginWait(replace(ASK.wait, **fields))


def test_a_call_that_was_refused_shows_the_arguments_that_were_sent():
    assert shown(DENY).arguments == {"cents": 9}


def test_an_answer_does_not_displace_the_approval():
    assert shown(ASK, APPROVE, WRITE, QUESTION, c.Submit(by="erik", value=1)).decided_by == "dana"


def test_an_approval_without_an_edit_keeps_the_summary():
    assert shown(asking(summary="Pay 9 cents"), APPROVE).summary == "Pay 9 cents"


def test_a_call_shows_the_rule_that_judged_it_last():
    started = [asking(rule="first request"), APPROVE, WRITE._replace(rule="start")]
    assert shown(*started).rule == "start"
    assert shown(*started, c.Interrupt(), NOT_HAPPENED, asking(rule="second request")).rule == "second request"


def test_a_repeat_shows_the_call_that_it_repeats_rather_than_another_earlier_call():
    held = shown(asking(earlier=("uncertain", "done"), repeats="done"))
    assert (held.earlier_attempt, held.repeat) == ("done", True)

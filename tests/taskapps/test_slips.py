"""What authors get wrong is named with its remedy, and never becomes a reward."""

import dataclasses
import functools
import re

import pytest

from taskapps import (
    Environment,
    Episode,
    Frame,
    Observation,
    Options,
    Outcome,
    Step,
    TaskApp,
    ToolCall,
    Unavailable,
    register_task_app,
    tool,
)
from taskapps.checking import check_app


class Right(Environment):
    def reset(self, seed):
        return Observation("Go.")

    @tool
    def go(self):
        """Go."""
        return Step("Gone.", reward=1, done=True)


def app_with(**members):
    return TaskApp("slip", type("Slip", (Right,), {"__qualname__": "<locals>.Slip", **members}))


def giving(value):
    return lambda self, *_: value


async def later(*_):
    pass


def spoil(self, step):
    if isinstance(step.achievements, list):
        step.achievements.append(1)
    return step


def no_self(way: int):
    pass


@pytest.mark.parametrize(
    ("members", "remedy"),
    [
        ({"options": Options}, "with no value"),
        ({"options": Options()}, "with no value"),
        ({"prepare": classmethod(later)}, "prepare cannot be async"),
        ({"outcome": later}, "outcome cannot be async"),
        ({"figures": giving({})}, "figures needs @classmethod"),
        ({"system_prompt": "Hello"}, "system_prompt must be a method"),
        ({"sampling": {"temperature": 1}}, "must be a Sampling"),
        ({"max_turns": "5"}, "max_turns must be a whole number"),
        ({"rubrics": {"outcome": None}}, "must be a RubricBundle"),
        ({"reset": Environment.reset}, "needs a reset"),
        ({"__init__": lambda self, size: None}, "called with no arguments"),
        ({"run": staticmethod(tool(lambda: None))}, "run must be a plain method"),
        ({"run": functools.cache(tool(lambda self: None))}, "run must be a plain method"),
        ({"run": tool(no_self)}, "run must take self"),
    ],
)
def test_a_malformed_class_does_not_load(members, remedy):
    with pytest.raises(Unavailable, match=remedy):
        app_with(**members).load()


@pytest.mark.parametrize(
    ("members", "problem"),
    [
        ({"go": lambda self: None}, "go must return Step(...), not None"),
        ({"go": lambda self: Step("", achievements="won")}, "achievements must be a list"),
        ({"go": lambda self: Step("", done="False")}, "must be True or False"),
        ({"go": lambda self: Step("", reward="1")}, "reward must be a number"),
        ({"after_turn": giving(None)}, "after_turn must return Step"),
        ({"go": lambda self: Step("", achievements=[]), "after_turn": spoil}, "list of names"),
        ({"outcome": giving(1.0)}, "outcome must return Outcome"),
        ({"outcome": giving(Outcome(details={"a": object()}))}, "details must be JSON"),
        ({"task": giving("one")}, "task must return Task"),
        ({"system_prompt": giving(None)}, "system_prompt must return str"),
        ({"render": lambda self, size: Frame(bytes(192))}, "bytes of a PNG file"),
        ({"go": lambda self: {}["key"]}, "KeyError: 'key' (test_slips.py, line "),
    ],
)
async def test_a_wrong_result_is_a_fault(members, problem):
    (fault,) = (await check_app(app_with(**members), seeds=1)).faults
    assert problem in fault.problem


@pytest.mark.parametrize(
    ("members", "problem"),
    [
        ({"on_invalid_call": giving(None)}, "may be meant as on_invalid"),
        ({"determinstic": False}, "may be meant as deterministic"),
        ({"max_steps": 2}, "may be meant as max_turns"),
        ({"run": tool(lambda self: Step(""))}, "told nothing of the tool run"),
        ({"go": lambda self: Step(""), "outcome": giving(Outcome(1))}, "no step pays"),
    ],
)
async def test_a_likely_slip_is_a_warning(members, problem):
    report = await check_app(app_with(**members), seeds=1, max_turns=2)
    assert not report.faults
    assert any(problem in warning.problem for warning in report.warnings)


async def test_a_dataclass_has_no_system_prompt_that_nobody_wrote():
    @dataclasses.dataclass
    class Plain(Right):
        size: int = 3

    async with await Episode.start(TaskApp("plain", Plain), 0) as episode:
        assert episode.environment.system_prompt() == ""
        assert (await episode.play([ToolCall("go")])).reward == 1


def test_swapped_arguments_are_named():
    with pytest.raises(TypeError, match="Call it as"):
        register_task_app(Right, "right")


@pytest.mark.parametrize(
    ("done", "has_ended"), [(re.match("a", "a"), True), ("", False), (None, False)]
)
async def test_done_may_be_any_truth_value(done, has_ended):
    async with await Episode.start(app_with(go=lambda self: Step("", done=done)), 0) as episode:
        assert (await episode.play([ToolCall("go")])).terminated is has_ended

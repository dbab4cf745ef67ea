import pytest

from tests.server.export.stocked import sessions_of


def said(row):
    return [(m["role"], m["content"], m.get("weight")) for m in row["messages"]]


@pytest.mark.parametrize("name", ["both", "stung", "seeing", "forgetful", "agent"])
async def test_a_turns_row_is_what_the_model_was_sent_and_its_answer(exported, stock, name):
    rows = await exported(ids=name)
    assert len(rows) == len(stock.sent[name])
    for row, request in zip(rows, stock.sent[name], strict=True):
        assert row["messages"][:-1] == request["messages"]
        assert row["tools"] == request["tools"]
        assert row["messages"][-1]["role"] == "assistant"


async def test_an_answer_keeps_its_text_its_call_and_its_reasoning(exported):
    [row] = await exported(ids="thinker")
    function = {"name": "pick", "arguments": '{"fruit": "pear"}'}
    assert row["messages"][0] == {"role": "system", "content": "Pick fruit."}
    assert row["messages"][-1] == {
        "role": "assistant",
        "content": "I want pear.",
        "reasoning_content": "Pears are worth more.",
        "tool_calls": [{"id": "call_a", "type": "function", "function": function}],
    }


async def test_metadata_has_the_keys_of_both_of_synth_ais_exporters(exported):
    first, second, third = (row["metadata"] for row in await exported(ids="both"))
    expected = {"session_id": "both", "env_name": "orchard", "seed": 0, "model": "scripted"}
    expected |= {"total_reward": 4, "achievements_count": 2, "turn": 1, "reward": 2}
    expected |= {"has_image": False, "judge_scores": {"style": 0.2}, "run": "first"}
    assert second.items() >= expected.items()
    assert {"policy_name", "created_at", "provider", "user_has_image"} <= second.keys()
    assert first["achievements"]["new_unique"] == ["apple"]
    repeat = {"new_unique": [], "turned_true": ["apple"], "cumulative_unique": 2}
    assert third["achievements"] == repeat


async def test_only_completed_episodes_are_examples(exported):
    names = sessions_of(await exported())
    assert names == ["both", "one", "stung", "thinker", "seeing", "forgetful", "stepped", "agent"]
    assert await exported(ids=["failed", "open"]) == []


async def test_a_stepped_episode_shows_the_callers_steps_as_answers(exported):
    [row] = await exported(ids="stepped")
    assert row["messages"][-1]["tool_calls"][0]["function"]["arguments"] == '{"fruit":"apple"}'
    assert row["tools"][0]["function"]["name"] == "pick"
    assert row["metadata"]["provider"] is None


@pytest.mark.parametrize("name", ["both", "seeing", "agent"])
async def test_an_episodes_row_is_its_whole_conversation(exported, name):
    last_turn = (await exported(ids=name))[-1]
    [row] = await exported(ids=name, per="episode")
    assert row["messages"] == last_turn["messages"]
    assert row["metadata"]["reward"] == row["metadata"]["total_reward"]


async def test_a_cut_history_gives_several_rows_that_teach_each_answer_once(exported, stock):
    rows = await exported(ids="forgetful", per="episode")
    taught = [m for row in rows for m in said(row) if m[0] == "assistant" and m[2] is None]
    assert len(rows) == len(taught) == 4
    for row, request in zip(rows, stock.sent["forgetful"], strict=True):
        assert [m["content"] for m in row["messages"][:-1]] == [
            m["content"] for m in request["messages"]
        ]


async def test_valid_only_teaches_no_invalid_turn(exported):
    assert len(await exported(ids="stung")) == 2
    assert "--valid-only" in exported.report.warnings[0]
    assert len(await exported(ids="stung", valid_only=True)) == 1
    assert exported.report.warnings == []
    [row] = await exported(ids="stung", valid_only=True, per="episode")
    answers = [each[1:] for each in said(row) if each[0] == "assistant"]
    assert answers == [("I want thistle.", None), ("Hmm.", 0)]


async def test_image_rows_only_and_rows_without_images(exported):
    rows = await exported(images_only=True)
    assert sessions_of(rows) == ["seeing", "forgetful"]
    assert all(row["metadata"]["user_has_image"] for row in rows)
    [row] = await exported(ids="seeing", per="episode", include_images=False)
    assert [content for _, content, _ in said(row)] == [
        *("Pick fruit.", "You are in orchard 2."),
        *("I want apple.", "Pick 1: apple.", "I want pear."),
    ]


async def test_equal_rows_are_written_once(exported):
    rows = await exported(ids=["both", "one"], deduplicate=True)
    turns = [(row["metadata"]["session_id"], row["metadata"]["turn"]) for row in rows]
    assert turns == [("both", 0), ("both", 1), ("both", 2), ("one", 1)]


async def test_metadata_can_be_left_out(exported):
    assert list((await exported(include_metadata=False))[0]) == ["messages", "tools"]


async def test_best_of_keeps_the_best_episode_of_each_seed(exported):
    names = sessions_of(await exported(best_of=True))
    assert names == ["both", "thinker", "seeing", "forgetful", "stepped", "agent"]
    assert sessions_of(await exported(best_of=True, runs="first", max_turns=2)) == ["one"]


async def test_a_pair_is_the_best_and_the_worst_answer_to_one_prompt(exported, stock):
    [row] = await exported(per="pair")
    assert row["prompt"] == stock.sent["both"][0]["messages"]
    assert [m["content"] for m in row["chosen"][::2]] == [
        f"I want {fruit}." for fruit in ("apple", "pear", "apple")
    ]
    assert [m["content"] for m in row["rejected"][::2]] == ["I want thistle.", "Hmm."]
    assert (row["metadata"]["total_reward"], row["metadata"]["rejected_total_reward"]) == (4, -1)
    assert await exported(per="pair", min_margin=5) == [row]
    assert await exported(per="pair", min_margin=5.1) == []
    assert exported.report.removed_episodes["min_margin"] == 3

"""`QuestionTask`'s own scoring, and its dataset."""

import pytest

from taskapps import BadData, Episode, QuestionTask, TaskApp, ToolCall


def app_of(dataset):
    return TaskApp("quiz", type("Quiz", (QuestionTask,), {"dataset": dataset}))


@pytest.mark.parametrize(
    ("gold", "answer", "reward"),
    [
        ("New York", " new  YORK ", 1),
        (3.0, "3", 1),
        ("4", "4.0", 1),
        (1e-05, "0.00001", 1),
        (0, "0", 1),
        (True, "true", 1),
        (["Peking", "Beijing"], "beijing", 1),
        (["a", "b"], "['a', 'b']", 0),
        (["a", ""], "", 0),
        ("007", "7", 0),
        (10**20, str(10**20 + 1), 0),
        (4, "4 or 5", 0),
    ],
)
async def test_the_default_score(gold, answer, reward):
    async with await Episode.start(app_of([{"question": "?", "answer": gold}]), 0) as episode:
        assert (await episode.play([ToolCall("submit", {"answer": answer})])).reward == reward


@pytest.mark.parametrize(("row", "field"), [("Peru?,", "answer"), (",Lima", "question")])
def test_a_row_that_cannot_be_played_is_named_at_the_start(tmp_path, row, field):
    (tmp_path / "quiz.csv").write_text(f"Question,Answer\nFrance?,Paris\n{row}\n")
    with pytest.raises(BadData, match=f"quiz.csv, line 3 has no `{field}`"):
        app_of(tmp_path / "quiz.csv").load()

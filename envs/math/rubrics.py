"""Math's rubrics. Functions score both, so judging needs no model."""

from rubrics import Criterion, Rubric, RubricBundle
from taskapps import Transcript, TranscriptTurn


def _correct_answer(episode: Transcript) -> tuple[bool, str]:
    status = episode.details["status"]
    return status == "correct", f"The grader's status is {status}."


def _tool_usage(_: Transcript, turn: TranscriptTurn) -> tuple[bool, str]:
    if turn.info["status"] not in ("correct", "incorrect"):
        return False, f"No answer was submitted: {turn.info['status']}."
    return len(turn.calls) == 1, f"Calls made: {len(turn.calls)}."


RUBRICS = RubricBundle(
    outcome=Rubric(
        version="1",
        goal_text="Solve the problem.",
        criteria=[
            Criterion(
                id="correct_answer",
                description="The submitted answer has the value of the reference answer.",
                scale="binary",
                required=True,
                function=_correct_answer,
            )
        ],
    ),
    events=Rubric(
        version="1",
        goal_text="Hand in the answer in the form that was asked for.",
        criteria=[
            Criterion(
                id="tool_usage",
                description="The turn submits one answer, which is not blank.",
                scale="binary",
                function=_tool_usage,
            )
        ],
    ),
)

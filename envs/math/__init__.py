"""Math: one problem, one answer, graded by value."""

from taskapps import register_task_app


def _check() -> None:
    # Imported here, so that listing the apps stays quick.
    from envs.math.settings import check

    check()


register_task_app(
    "math",
    "envs.math.environment:Math",
    aliases=("math-single-step", "math-rl", "math_single_step"),
    description="Solve one math problem. The answer is graded by its exact value.",
    check=_check,
    default=True,
)

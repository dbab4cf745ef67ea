"""Verilog: write a module from its specification, graded on Icarus Verilog."""

from taskapps import register_task_app


def _check() -> None:
    from envs.verilog import settings

    settings.check()
    if settings.dataset():
        from envs.verilog.dataset import configured_dataset

        configured_dataset()
    settings.find_icarus()


register_task_app(
    "verilog",
    "envs.verilog.environment:Verilog",
    aliases=("grpo-verilog", "verilog-task"),
    description="Write a Verilog module from its specification; a hidden testbench grades it.",
    check=_check,
)

"""Verilog: write a module from its specification, graded on Icarus Verilog."""

from taskapps import register_task_app


def _check() -> None:
    from envs.verilog.settings import check_installation

    check_installation()


register_task_app(
    "verilog",
    "envs.verilog.environment:VerilogEnvironment",
    aliases=("grpo-verilog", "verilog-task"),
    description="Write a Verilog module from its specification; a hidden testbench grades it.",
    check=_check,
)

"""What a request's `env.config` may set."""

from typing import Annotated, Literal

from pydantic import Field

from taskapps import Options

Family = Literal["truth_table", "mux", "arithmetic", "counter", "shift_register", "state_machine"]


class VerilogOptions(Options):
    split: Annotated[str, Field(max_length=64)] | None = None
    """By default `train` of the generated tasks, and `val` of a dataset."""
    family: Family | None = None
    """Generate only this kind of circuit."""
    level: Annotated[int, Field(ge=1, le=3)] | None = None
    """Generate only at this level, from 1 (easy) to 3."""
    problem_id: Annotated[str, Field(max_length=200)] | None = None
    """Play this problem of the dataset, whatever the seed."""
    final_reward_only: bool = False
    """Pay only the 1.0 of a passing `submit`."""

"""What a request's `env.config` may set."""

from typing import Any

from pydantic import Field, field_validator

from envs.crafter.rewards import StepRewards
from taskapps import Options


class EnvParams(Options):
    max_steps_per_episode: int | None = Field(None, ge=1)
    """The episode is truncated after this many turns. Raised to `max_llm_calls`."""


class CrafterOptions(Options):
    difficulty: str = Field("normal", max_length=64)
    """Only echoed: every world is the stock game's."""
    env_params: EnvParams = EnvParams()
    step_rewards: StepRewards = StepRewards()
    """`policy.config.step_rewards` takes its place when that is given."""

    @field_validator("env_params", mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        return {} if given is None else given

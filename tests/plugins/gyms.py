"""Other libraries' environments, through the adapters."""

from taskapps import register_task_app
from taskapps.adapters import GymnasiumTask, ReasoningGymTask


class Lake(GymnasiumTask):
    """Cross the ice to G. H is a hole."""

    env_id = "FrozenLake-v1"
    env_arguments = {"is_slippery": False, "render_mode": "ansi"}  # noqa: RUF012
    actions = ("left", "down", "right", "up")


class Pole(GymnasiumTask):
    env_id = "CartPole-v1"
    actions = ("left", "right")


class Pendulum(GymnasiumTask):
    env_id = "Pendulum-v1"
    actions = ("push",)


class Sums(ReasoningGymTask):
    generator = "chain_sum"
    generator_config = {"max_terms": 3}  # noqa: RUF012


for environment in (Lake, Pole, Pendulum, Sums):
    register_task_app(environment.__name__.lower(), environment)

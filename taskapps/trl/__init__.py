"""Adapters for the two hooks of TRL's `GRPOTrainer`. Neither imports TRL or torch."""

from taskapps.trl.environments import EnvironmentFactory
from taskapps.trl.rollouts import RolloutFunc, env_reward

__all__ = ["EnvironmentFactory", "RolloutFunc", "env_reward"]

"""Base classes that make another library's environments task apps. Each needs that library."""

from taskapps.adapters.gymnasium import GymnasiumTask
from taskapps.adapters.reasoning_gym import ReasoningGymTask

__all__ = ["GymnasiumTask", "ReasoningGymTask"]

"""A task, in VerilogEval's form whether it was loaded or generated."""

from dataclasses import dataclass, field

from taskapps import JsonObject


@dataclass(frozen=True, slots=True)
class Problem:
    id: str
    prompt: str
    reference: str
    """Defines `RefModule`."""
    test: str
    """Defines `tb`, which compares `TopModule` with `RefModule`."""
    metadata: JsonObject = field(default_factory=dict, compare=False)

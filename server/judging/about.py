"""An app's rubrics, and what `/info` and `/task_info` say of them."""

from typing import cast

from rubrics import RubricBundle
from taskapps.environment import Environment
from taskapps.jsontext import JsonObject

_NONE = RubricBundle()


def rubrics_of(environment: type[Environment]) -> RubricBundle:
    return cast(RubricBundle | None, environment.rubrics) or _NONE


def rubrics_info(environment: type[Environment]) -> JsonObject | None:
    bundle = rubrics_of(environment)
    return bundle.describe() if bundle.outcome or bundle.events else None


def rubric_summary(environment: type[Environment]) -> JsonObject:
    """TaskInfo's `rubric`. synth-ai's client needs a `name` where a rubric has its goal."""
    present = {kind: rubric for kind, rubric in rubrics_of(environment) if rubric}
    first = next(iter(present.values()), None)
    summary = {
        "version": first.version if first else "1",
        "criteria_count": len(first.criteria) if first else 0,
        "source": "inline",
    }
    shown = {"id", "description", "weight"}
    return summary | {
        kind: {"name": kind, "criteria": [c.model_dump(include=shown) for c in rubric.criteria]}
        for kind, rubric in present.items()
    }

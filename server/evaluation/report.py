"""A run's results as figures, and two runs side by side. A failed episode is in no figure."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from server.evaluation.plan import Plan
from server.evaluation.results import Result
from server.evaluation.seeds import spell_seeds
from server.evaluation.statistics import estimate, estimate_share, paired_p_value, pass_at
from taskapps.errors import BadData
from taskapps.jsontext import JsonObject

Measure = Callable[[Result], float | None]


@dataclass(frozen=True)
class Run:
    name: str
    identity: JsonObject
    """As much of `Plan.identity` as is known."""
    results: Sequence[Result]
    pass_score: float = 0.5


@dataclass
class Report:
    run: str
    plan: Plan
    results: list[Result]
    figures: dict[str, float] = field(default_factory=dict)
    """The app's own."""
    stopped: str | None = None
    """Why some episodes were not tried."""
    warnings: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Every episode was played and judged, whatever it earned."""
        sound = [each for each in self.results if not each.error and not each.judge_errors]
        return len(sound) == len(self.plan.seeds) * self.plan.repeats

    def summary(self) -> JsonObject:
        plan, results = self.plan, self.results
        scored = [each for each in results if each.error is None]
        planned, passed = len(plan.seeds) * plan.repeats, _passed(plan.pass_score)
        passes = sum(bool(passed(each)) for each in scored)
        usages = [each.details.get("usage") or {} for each in scored]
        return {
            "run": self.run,
            "app": plan.app_id,
            "model": plan.model,
            "baseline": plan.baseline,
            "ok": self.ok,
            "stopped": self.stopped,
            "episodes": {
                "planned": planned,
                "completed": len(scored),
                "passed": passes,
                "not_passed": len(scored) - passes,
                "failed": len(results) - len(scored),
                "not_played": planned - len(results),
            },
            "reward": _estimate(scored, lambda each: each.reward),
            "outcome_score": _estimate(scored, lambda each: each.outcome_score),
            "reward_parts": _reward_parts(scored),
            "pass_score": plan.pass_score,
            "pass_at": _pass_rates(_by_seed(scored, passed).values(), plan.repeats),
            "figures": self.figures,
            "judges": {judge.name: _judge_summary(scored, judge.name) for judge in plan.judges},
            "turns": sum(each.turns for each in scored),
            "invalid_calls": sum(each.details.get("invalid_calls", 0) for each in scored),
            "tokens": {
                side: sum(usage.get(f"{side}_tokens") or 0 for usage in usages)
                for side in ("input", "output")
            },
            "stop_reasons": dict(Counter(str(each.details.get("stop_reason")) for each in scored)),
            "failures": _failures(results),
            "warnings": self.warnings,
        }


def compare(first: Run, second: Run) -> JsonObject:
    """The second run less the first, over the seeds that both completed."""
    apps = first.identity.get("app_id"), second.identity.get("app_id")
    if apps[0] != apps[1]:
        raise BadData(f"The runs are of different apps: {apps[0]} and {apps[1]}.")
    before, after = ([each for each in run.results if not each.error] for run in (first, second))
    judges = _judge_names(before) & _judge_names(after)
    measures: dict[str, Measure] = {
        "reward": lambda each: each.reward,
        "outcome_score": lambda each: each.outcome_score,
        "pass_rate": _passed(first.pass_score),
        **{f"judge:{name}": _score(name) for name in sorted(judges)},
    }
    seeds = {each.seed for each in before}, {each.seed for each in after}
    if not (shared := seeds[0] & seeds[1]):
        raise BadData(f"{first.name} and {second.name} completed no seed in common.")
    return {
        "app": apps[0],
        "runs": [{"run": run.name, "model": run.identity.get("model")} for run in (first, second)],
        "paired_seeds": len(shared),
        "unpaired_seeds": sorted(
            {each.seed for each in (*first.results, *second.results)} - shared
        ),
        "measures": {
            name: _paired(_means(before, measure), _means(after, measure))
            for name, measure in measures.items()
        },
        "warnings": _differences(first, second),
    }


def _differences(first: Run, second: Run) -> list[str]:
    warnings = [
        f"The runs differ in {name}, not only in the model."
        for name in ("app_version", "split", "env_config", "max_turns", "judging")
        if name in first.identity.keys() & second.identity.keys()
        and first.identity[name] != second.identity[name]
    ]
    tasks = {each.seed: each.task_id for each in first.results if each.task_id}
    moved = {
        e.seed for e in second.results if e.task_id and tasks.get(e.seed, e.task_id) != e.task_id
    }
    if moved:
        warnings.append(f"{len(moved)} seeds stand for different tasks in the two runs.")
    return warnings


def _paired(before: dict[int, float], after: dict[int, float]) -> JsonObject:
    seeds = sorted(before.keys() & after.keys())
    # Rounded, so that a mean of the same rewards in another order is a tie.
    changes = [round(after[seed] - before[seed], 12) for seed in seeds]
    return {
        "first": fmean(before[seed] for seed in seeds) if seeds else None,
        "second": fmean(after[seed] for seed in seeds) if seeds else None,
        "difference": estimate(changes),
        "p_value": paired_p_value(changes),
        "better": [seed for seed, change in zip(seeds, changes, strict=True) if change > 0],
        "worse": [seed for seed, change in zip(seeds, changes, strict=True) if change < 0],
        "tied": changes.count(0),
    }


def _passed(pass_score: float) -> Measure:
    return lambda each: float((each.outcome_score or 0) >= pass_score)


def _score(judge: str) -> Measure:
    return lambda each: each.scores.get(judge)


def _judge_names(results: Iterable[Result]) -> set[str]:
    return {name for each in results for name in each.scores}


def _by_seed(results: Iterable[Result], measure: Measure) -> dict[int, list[float]]:
    values = defaultdict(list)
    for result in results:
        if (value := measure(result)) is not None:
            values[result.seed].append(value)
    return values


def _means(results: Iterable[Result], measure: Measure) -> dict[int, float]:
    return {seed: fmean(values) for seed, values in _by_seed(results, measure).items()}


def _estimate(results: Sequence[Result], measure: Measure) -> JsonObject:
    is_binary = all(measure(each) in (0, 1, None) for each in results)
    return (estimate_share if is_binary else estimate)(list(_means(results, measure).values()))


def _pass_rates(by_seed: Iterable[list[float]], repeats: int) -> JsonObject:
    """For k = 1, 2, 4, ... and `repeats`, over the seeds that completed at least k episodes."""
    counts = [(len(passes), int(sum(passes))) for passes in by_seed]
    sizes = sorted({2**power for power in range(repeats.bit_length())} | {repeats})
    return {
        str(k): estimate_share([pass_at(k, *count) for count in counts if count[0] >= k])
        for k in sizes
    }


def _reward_parts(results: Sequence[Result]) -> JsonObject:
    """Of rewards that the server's rubrics blended."""

    def part(name: str) -> Measure:
        return lambda each: (each.details.get("judge") or {}).get(name)

    parts = {name: _estimate(results, part(name)) for name in ("env", "event", "outcome")}
    return {name: found for name, found in parts.items() if found["seeds"]}


def _judge_summary(results: Sequence[Result], name: str) -> JsonObject:
    errors = [each.judge_errors[name] for each in results if name in each.judge_errors]
    return _estimate(results, _score(name)) | {
        "failed": len(errors),
        "error": errors[0] if errors else None,
    }


def _failures(results: Iterable[Result]) -> list[JsonObject]:
    by_code: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        if result.error:
            by_code[result.error["code"]].append(result)
    return [
        {
            "code": code,
            "count": len(failed),
            "seeds": spell_seeds(sorted({each.seed for each in failed})),
            "message": (failed[0].error or {})["message"],
        }
        for code, failed in by_code.items()
    ]

"""Reading, blending and adding up rubrics."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rubrics import (
    BadRubric,
    Criterion,
    Rubric,
    blend_rubrics,
    load_rubric,
    load_rubrics,
    score_events_against_rubric,
    score_outcome_against_rubric,
)
from taskapps import BadData

DATA = {
    "version": "1",
    "goal_text": "Win the café.",
    "criteria": [
        {"id": "a", "description": "First.", "weight": 3, "required": True},
        {"id": "b", "description": "Second."},
    ],
}
TEXTS = {
    "json": json.dumps(DATA, indent=2),
    "yaml": yaml.safe_dump(DATA),
    "toml": 'version = 1\ngoal_text = "Win the café."\n'
    '[[criteria]]\nid = "a"\ndescription = "First."\nweight = 3\nrequired = true\n'
    '[[criteria]]\nid = "b"\ndescription = "Second."\n',
    "py": f"from rubrics import Rubric\nRUBRIC = Rubric(**{DATA!r})\n",
}
RUBRIC = Rubric(**DATA)


def rubric_of(*criteria, **fields):
    return load_rubric({"version": "2", "criteria": list(criteria), **fields})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("kind", TEXTS)
def test_every_format_reads_the_same_however_it_was_saved(tmp_path, kind, encoding):
    path = tmp_path / f"rubric.{kind.upper()}"
    path.write_text(TEXTS[kind], encoding=encoding, newline="\r\n")
    assert load_rubric(str(path)).describe() == RUBRIC.describe()


@pytest.mark.parametrize("source", [DATA, RUBRIC, TEXTS["json"], TEXTS["yaml"], RUBRIC.describe()])
def test_a_rubric_may_be_given_without_a_file(source):
    assert load_rubric(source).describe() == RUBRIC.describe()


def test_keys_and_words_may_be_in_any_case():
    rubric = load_rubric({"Version": 1, "Aggregation": "SUM", "Criteria": [{"ID": " a "}]})
    assert (rubric.aggregation, rubric.criteria[0].id) == ("sum", "a")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"criteria": [{"id": "a"}, {"id": "a"}]}, "criteria: the id 'a' is repeated"),
        ({"criteria": [{"id": "a", "weight": -1}]}, "criteria.0.weight: must be a number above 0"),
        ({"criteria": [{"id": "a", "weight": 0}]}, "criteria.0.weight"),
        ({"criteria": [{"id": "a", "weight": True}]}, "criteria.0.weight"),
        ({"criteria": [{"id": "a", "weight": "nan"}]}, "criteria.0.weight"),
        ({"criteria": [{"id": "a", "wieght": 2}]}, "no key 'wieght'. Did you mean 'weight'?"),
        ({"criteria": [{"id": "a", "function": "os:getcwd"}]}, "criteria.0.function"),
        ({"criteria": [{"id": f"c{n}"} for n in range(65)]}, "at most 64"),
        ({"version": None}, "version: Field required"),
        ({"aggregation": "mean"}, "aggregation: Input should be 'weighted_sum'"),
    ],
)
def test_a_bad_rubric_names_the_file_and_the_field(tmp_path, change, said):
    path = tmp_path / "bad.json"
    path.write_text(json.dumps(DATA | change))
    with pytest.raises(BadRubric) as caught:
        load_rubric(path)
    assert str(path) in str(caught.value)
    assert said in str(caught.value)


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("absent.yaml", None, "Cannot read"),
        ("broken.yaml", "version: 1\n  x: [", "line 2"),
        ("empty.py", "", "must set RUBRIC"),
        ("raises.py", "1 / 0", "ZeroDivisionError"),
    ],
)
def test_an_unreadable_file_says_why(tmp_path, name, text, said):
    if text is not None:
        (tmp_path / name).write_text(text)
    with pytest.raises(BadData, match=f"{name}.*{said}|{said}.*{name}"):
        load_rubric(tmp_path / name)


def test_a_file_holds_one_rubric_or_both():
    assert load_rubrics(DATA).describe() == {"outcome": RUBRIC.describe(), "events": None}
    assert load_rubrics({"events": DATA}).describe()["events"] == RUBRIC.describe()
    with pytest.raises(BadRubric, match="Did you mean 'events'"):
        load_rubrics({"event": DATA})


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"aggregation": "sum"}, "weighted_sum"),
        ({"goal_text": " "}, "goal_text"),
        ({"criteria": [{"id": "a", "weight": 1.5}]}, "at most 1"),
        ({"criteria": [{"id": "a", "weight": 0.99}]}, "not 0.99"),
    ],
)
def test_strict_validation(change, said):
    good = DATA | {"criteria": [{"id": "a", "weight": 0.7}, {"id": "b", "weight": 0.3}]}
    assert load_rubric(good, strict=True)
    assert load_rubric(good | change)
    with pytest.raises(BadRubric, match=said):
        load_rubric(good | change, strict=True)


def test_blending_multiplies_weights_and_takes_the_overrides_text():
    base = RUBRIC.model_copy(update={"aggregation": "sum"})
    new = [{"id": "a", "weight": 0.5, "description": "Other."}, {"id": "c", "description": "C."}]
    blended = blend_rubrics(base, rubric_of(*new, aggregation="inherit"))
    assert [(c.id, c.weight, c.description, c.required) for c in blended.criteria] == [
        ("a", 1.5, "Other.", True),
        ("b", 1, "Second.", False),
        ("c", 1, "C.", False),
    ]
    assert (blended.version, blended.goal_text, blended.aggregation) == ("2", base.goal_text, "sum")
    replaced = blend_rubrics(base, rubric_of(*new), replace=True)
    assert [(c.id, c.weight) for c in replaced.criteria] == [("a", 0.5), ("c", 1)]
    assert blend_rubrics(base, None) is base
    assert blend_rubrics(None, base) is base


def test_a_function_stays_only_while_its_description_does():
    base = rubric_of(Criterion(id="a", description="Old.", function=len))

    def function_after(**override):
        return blend_rubrics(base, rubric_of({"id": "a", **override})).criteria[0].function

    assert function_after(weight=2) is len
    assert function_after(description="Old.") is len
    assert function_after(description="New.") is None


@pytest.mark.parametrize(
    ("aggregation", "score"),
    [("weighted_sum", 0.375), ("inherit", 0.375), ("sum", 0.5), ("custom", None)],
)
def test_aggregation_counts_a_missing_score_as_zero(aggregation, score):
    rubric = load_rubric(DATA | {"aggregation": aggregation})
    result = score_outcome_against_rubric({"criteria": {"a": 0.5, "other": 1}}, rubric)
    assert result["score"] == score
    assert result["per_criterion"]["a"] == {"score": 0.5, "weight": 3, "required": True}


def test_the_last_event_of_a_criterion_counts():
    events = [{"criterion_id": "a", "score": 0}, {"id": "a", "score": 1}]
    assert score_events_against_rubric(events, RUBRIC)["score"] == 0.75
    assert score_events_against_rubric([{"criterion": "b", "score": 1}], RUBRIC)["score"] == 0.25
    nothing = {"aggregation": "none", "score": None, "per_criterion": {}}
    assert score_events_against_rubric(events, None) == nothing


@pytest.mark.parametrize("score", ["good", float("nan"), [1]])
def test_a_score_that_is_no_number_is_not_taken_for_zero(score):
    with pytest.raises(ValueError, match="'a'"):
        score_outcome_against_rubric({"a": score}, RUBRIC)


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(1e-6, 1e6)), min_size=1, max_size=8))
def test_a_weighted_score_lies_between_its_criterias(rows):
    rubric = rubric_of(*({"id": f"c{n}", "weight": weight} for n, (_, weight) in enumerate(rows)))
    scores = {f"c{n}": score for n, (score, _) in enumerate(rows)}
    total = score_outcome_against_rubric(scores, rubric)["score"]
    assert min(scores.values()) - 1e-12 <= total <= max(scores.values()) + 1e-12

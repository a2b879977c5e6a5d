"""The time left, on a made-up clock."""

from pathlib import Path

import pytest
from helpers import earmark, tones, toy_recipe

from earmark.pipeline.progress import Estimate
from earmark.pipeline.step import Step


def folds(member):
    return [Step(f"{member}{k}", Path(), {}, "", Path(), Path(), member=member) for k in range(5)]


def test_no_figure_leaves_out_a_member_that_is_not_timed():
    quick, slow = folds("quick"), folds("slow")
    estimate = Estimate([step for pair in zip(quick, slow, strict=True) for step in pair])
    estimate.start(quick[0], 0)
    estimate.finish(quick[0], 4, failed=False)
    assert estimate.seconds_left(4) is None
    estimate.start(slow[0], 4)
    for done in (0, 1, 11):
        estimate.advance(slow[0], done, 100, 14 + done)
    assert estimate.seconds_left(25) == pytest.approx(89 + 4 * 110 + 4 * 4)


def test_a_resumed_fold_does_not_make_the_others_look_short():
    steps = folds("m")
    estimate = Estimate(steps)
    estimate.start(steps[0], 0)
    for done, now in ((81, 1), (91, 11)):
        estimate.advance(steps[0], done, 100, now)
    assert estimate.seconds_left(11) == pytest.approx(9 + 4 * 100)


def test_slow_first_steps_are_no_guide():
    (step, *_) = folds("m")
    estimate = Estimate([step])
    estimate.start(step, 0)
    for done, now in ((0, 0), (1, 1), (5, 5)):
        estimate.advance(step, done, 2000, now)
    assert estimate.seconds_left(5) is None
    for done, now in ((100, 20), (200, 30)):
        estimate.advance(step, done, 2000, now)
    assert estimate.seconds_left(30) == pytest.approx(180)


def test_each_members_first_fold_comes_first(tmp_path):
    plan = ["--data", tones(tmp_path / "data"), "--set", "seed=[0,1]", "--dry-run"]
    lines = earmark("run", toy_recipe(tmp_path), *plan, cwd=tmp_path).splitlines()
    assert [line.split()[4] for line in lines if line.startswith("toy")] == ["1", "1", "2", "2"]

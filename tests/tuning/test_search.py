"""The decisions, on a replayer whose times and errors are given by the test."""

import math
import random
import time
from collections import Counter
from dataclasses import dataclass, replace

import pytest

from regfit.measure.replay import Refused
from regfit.measure.snapshot import Difference
from regfit.rewrite.expect import Expect
from regfit.search.recipe import Recipe
from regfit.search.space import Point
from regfit.tuning.candidates import Candidate, Stage
from regfit.tuning.judging import Measured, overall, winner_of
from regfit.tuning.results import Timing
from regfit.tuning.samples import Sample
from regfit.tuning.search import Search
from regfit.tuning.trials import Trial, Trials, timing_of

SAME = Difference(True)


@dataclass(frozen=True, eq=False)
class Code:
    milliseconds: float
    differences: tuple = (SAME,)
    """At each check in turn; the last stays."""
    lucky_runs: int = 0
    """The first runs take half as long."""
    is_refused: bool = False


class Replayer:
    def __init__(self, noise):
        self.original = Code(1.0)
        self.runs, self.checks = Counter(), Counter()
        self._noise = noise
        self._random = random.Random(5)

    def load(self, cubin):
        if cubin.is_refused:
            raise Refused("no")
        return cubin

    def check(self, code):
        self.checks[code] += 1
        return code.differences[min(self.checks[code], len(code.differences)) - 1]

    def time(self, codes, repeats):
        return [[self._run(code) for _ in range(repeats)] for code in codes]

    def _run(self, code):
        assert self.checks[code], "timed before it was checked"
        self.runs[code] += 1
        luck = 0.5 if self.runs[code] <= code.lucky_runs else 1
        return code.milliseconds * luck * self._random.gauss(1, self._noise)


def candidate(code, cap=64, recipe="", attribute=None):
    text = f"v1: {recipe}bounds(registers={cap})"
    return Candidate(Recipe.parse(text), cap, Point(), None, attribute, str(id(code)).encode(), code)


def rewritten(code, cap=64):
    return candidate(code, cap, "schedule(target=50); ")


class BuildPool:
    def __init__(self, by_stage):
        self.by_stage = by_stage
        self.jobs = []

    def build(self, jobs, deadline):
        self.jobs += jobs
        for job in jobs:
            yield from (
                c for c in self.by_stage.get(job.stage, ()) if (c.cap, c.narrows) == (job.cap, job.narrows)
            )


def searched(*candidates, noise=0.002, tolerance=None, later=(), narrowing_caps=(), shares=()):
    replayer, pool = Replayer(noise), BuildPool({Stage.KNOBS: candidates, Stage.NEAR: later})
    trials = Trials(replayer, tolerance, b"the default's code")
    trials.shares = dict(shares)
    search = Search(trials, time.monotonic(), 1000, lambda _: None)
    search.explore(pool, 100, [255, 128, 64, 32], narrowing_caps)
    finalists = search.decide()
    whole = Measured(Sample(None, (), 1.0, 1, 1.0), trials.default, {t: t.timing for t in finalists.all})
    winner = winner_of([whole], finalists.faster)
    return winner and winner.candidate, finalists, replayer, pool


def test_the_fastest_of_many_wins_and_the_slow_run_little():
    codes = [Code(0.7 + 0.03 * n) for n in range(60)]
    winner, finalists, replayer, _ = searched(*map(rewritten, codes[::-1]), noise=0.01)
    assert winner.cubin is codes[0]
    assert finalists.faster[-1].timing.runs == 31
    assert max(replayer.runs[code] for code in codes[20:]) == 3


@pytest.mark.parametrize(("milliseconds", "noise"), [(1.0, 0.02), (0.99, 0.0001), (0.96, 0.1)])
def test_within_noise_the_default_stays(milliseconds, noise):
    assert searched(*(rewritten(Code(milliseconds)) for _ in range(40)), noise=noise)[0] is None


@pytest.mark.parametrize("has_other_launches", [False, True])
def test_noise_at_the_searched_launch_leaves_the_verdict_to_the_others(has_other_launches):
    trials = Trials(Replayer(noise=0.15), None, None)
    trials.admit(rewritten(Code(0.88)))
    finalists = Search(trials, time.monotonic(), 1000, lambda _: None).decide(has_other_launches)
    (trial,) = trials.all
    assert trial.timing.upper_quartile > trials.default.lower_quartile
    assert finalists.faster == (trial,) * has_other_launches


def test_early_luck_does_not_count_in_the_verdict():
    assert searched(candidate(Code(1.0, lucky_runs=15)))[0] is None


@pytest.mark.parametrize(("milliseconds", "attribute"), [(0.795, "__maxnreg__(64)"), (0.75, None)])
def test_an_attribute_wins_unless_a_rewrite_clearly_beats_it(milliseconds, attribute):
    winner, *_ = searched(rewritten(Code(milliseconds)), candidate(Code(0.8), attribute="__maxnreg__(64)"))
    assert winner.attribute == attribute


def test_equal_code_runs_once_and_takes_the_simplest_recipe():
    code = Code(0.5)
    simple = candidate(code, attribute="__maxnreg__(64)")
    winner, _, replayer, _ = searched(rewritten(code), simple, candidate(code, 128, "fence(spacing=80); "))
    assert winner is simple
    assert replayer.checks[code] == 2  # when it was admitted, and as the winner


@pytest.mark.parametrize(
    ("error", "tolerance", "accepted"),
    [(0.0, None, False), (0.0, 0, True), (1e-9, 1e-10, False), (1e-9, 1e-9, True), (math.inf, 0.9, False)],
)
def test_the_best_rejected_variant_is_timed_but_never_wins(error, tolerance, accepted):
    different, same = Code(0.5, (Difference(False, error),)), Code(0.8)
    winner, finalists, *_ = searched(rewritten(different), rewritten(same), tolerance=tolerance)
    assert winner.cubin is (different if accepted else same)
    assert accepted or finalists.rejected.timing.median == pytest.approx(0.5, rel=0.01)


def test_a_variant_that_matches_only_once_does_not_win():
    assert searched(rewritten(Code(0.5, (SAME, Difference(False, 1)))))[0] is None


def test_a_variant_that_the_driver_refuses_is_passed_over():
    assert searched(candidate(Code(0.1, is_refused=True)), candidate(Code(0.8)))[0].cubin.milliseconds == 0.8


def test_a_variant_that_narrows_the_launches_is_timed_but_never_wins():
    narrowing, keeping = replace(candidate(Code(0.5), 128), narrows=True), candidate(Code(0.8))
    winner, finalists, *_ = searched(narrowing, keeping, narrowing_caps=[128])
    assert (winner, finalists.narrowing.candidate) == (keeping, narrowing)
    assert finalists.narrowing.timing.runs == 31


def test_every_step_gets_the_knobs_and_the_times_steer_the_rest():
    refined = rewritten(Code(0.6), 255)
    winner, _, _, pool = searched(candidate(Code(0.9), 255), candidate(Code(5), 32), later=[refined])
    assert [job.cap for job in pool.jobs if job.stage is Stage.KNOBS] == [128, 64, 255, 32]
    assert [*dict.fromkeys(job.cap for job in pool.jobs if job.stage is Stage.SEEDS)] == [255, 128, 64]
    assert winner is refined


def expecting(code, values, cap=64):
    made = candidate(code, cap, f"{Expect(values)}; ")
    return replace(made, point=Point(expect=Expect(values)))


def test_the_best_set_of_values_gets_every_cap_and_the_rewrites():
    few, many = (("1", 3),), (("1", 3), ("2", 5))
    # The larger set is faster where it holds, but it holds for a third of the time.
    variants = expecting(Code(0.7), few), expecting(Code(0.5), many)
    *_, pool = searched(*variants, shares={many: 0.33, few: 1.0})

    def caps(stage, values):
        jobs = (job for job in pool.jobs if job.stage is stage and job.point and job.point.expect)
        return [*dict.fromkeys(job.cap for job in jobs if job.point.expect.values == values)]

    assert (caps(Stage.KNOBS, few), caps(Stage.KNOBS, many)) == ([128, 64, 255, 32], [128, 64])
    assert caps(Stage.SPEED, many) == [None, 128, 64]
    assert (caps(Stage.SEEDS, few), caps(Stage.SEEDS, many)) == ([64], [])


def test_launches_add_up_by_their_time_and_their_noise_averages_out():
    trial = Trial(rewritten(Code(1)), None, SAME, None)
    default, variant = Timing(2, 1.2, 2.8, 31), Timing(1, 0.6, 1.4, 31)
    measured = [Measured(Sample(None, (), 2, 1, 0.2), default, {trial: variant})] * 4
    total = overall(measured, trial)  # a fifth of the time was not measured
    assert (total.median, total.upper_quartile) == pytest.approx((0.6, 0.6 + 0.2 * 0.2 * 2))
    assert winner_of(measured, [trial]) is trial
    assert overall([*measured, replace(measured[0], timings={})], trial) is None


@pytest.mark.parametrize(
    ("in_program", "default", "variant", "migrates", "slowdown"),
    [
        pytest.param(9, 10, 6, False, 5 / 9, id="a replay adds the launch's latency"),
        pytest.param(5, 10, 6, False, 4.2 / 8.2, id="which is less than an empty launch"),
        pytest.param(5, 10, 2, False, 1 / 9, id="and than half of any time"),
        pytest.param(798, 800, 40, False, 40 / 800, id="and is lost in a long launch's noise"),
        pytest.param(20, 10, 6, False, 6 / 10, id="a slow launch in the program may be chance"),
        pytest.param(20, 10, 6, True, 16 / 20, id="but with managed memory it waits for pages"),
        pytest.param(0, 10, 6, True, 6 / 10, id="not timed in a program"),
    ],
)
def test_a_gain_is_claimed_as_the_program_would_show_it(in_program, default, variant, migrates, slowdown):
    trial = Trial(rewritten(Code(1)), None, SAME, None)
    replayed = Measured(
        Sample(None, (), in_program, 1, 1.0), timing_of([default]), {trial: timing_of([variant])}
    )
    measured = replayed.as_in_program(empty_launch=2, migrates=migrates)
    assert overall([measured], trial).median == pytest.approx(slowdown)
    assert overall([measured], None).median == 1


@pytest.mark.parametrize(
    ("steps", "milliseconds", "wins"),
    [
        ("fence(spacing=80); ", 0.494, True),
        ("fence(spacing=80); ", 0.5, False),
        ("no-allocate; ", 0.497, False),
    ],
)
def test_among_close_rewrites_the_total_decides_and_each_pass_must_earn_its_place(steps, milliseconds, wins):
    short, long = (
        Trial(candidate(Code(1), 64, f"{more}in-place; "), None, SAME, None) for more in ("", steps)
    )
    timings = {short: Timing(0.5, 0.49, 0.51, 31), long: Timing(milliseconds, 0.49, 0.51, 31)}
    measured = [Measured(Sample(None, (), 1, 1, 1.0), Timing(1, 1, 1, 31), timings)]
    for finalists in ([short, long], [long, short]):
        assert winner_of(measured, finalists) is (long if wins else short)

"""Backoff, verdicts, histories and retention bounds, as pure functions."""

from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treadle import Fail, InvalidOption, JobTimedOut, Keep, Outcome, Retry, constant, exponential, linear
from treadle.policy.history import Entry, History, describe, replayed
from treadle.policy.retries import RetryPolicy, Verdict


@pytest.mark.parametrize(
    ("backoff", "waits"),
    [
        (exponential(1, cap=5, jitter=0), [1, 2, 4, 5, 5]),
        (exponential(timedelta(seconds=2), factor=5, jitter=0), [2, 10, 50, 250, 3600]),
        (exponential(0), [0, 0, 0, 0, 0]),
        (linear(3, cap=timedelta(seconds=10)), [3, 6, 9, 10, 10]),
        (constant(0.5), [0.5] * 5),
    ],
)
def test_waits(backoff, waits):
    assert [backoff(failures) for failures in (1, 2, 3, 4, 10**6)] == waits


def test_jitter_spreads_waits_and_never_passes_the_cap():
    backoff = exponential(100, cap=1000, jitter=0.2)
    for failures, low, high in [(1, 80, 120), (30, 800, 1000)]:
        waits = [backoff(failures) for _ in range(500)]
        assert low <= min(waits) < low * 1.1 < high * 0.9 < max(waits) <= high


@pytest.mark.parametrize(
    "make",
    [
        lambda: exponential(-1),
        lambda: exponential(factor=0.5),
        lambda: exponential(factor=float("nan")),
        lambda: exponential(cap="1h"),
        lambda: linear(float("inf")),
        lambda: constant(jitter=2),
        lambda: Retry(delay=float("nan")),
        lambda: Keep(age=-1),
        lambda: Keep(jobs=1.5),
        lambda: Keep(bytes=-1),
    ],
)
def test_absurd_values_are_refused(make):
    with pytest.raises(InvalidOption):
        make()


@pytest.mark.parametrize(
    ("error", "earlier_failures", "verdict"),
    [
        (OSError(), 0, Verdict(Outcome.FAILED, 10)),
        (OSError(), 1, Verdict(Outcome.FAILED, 20)),
        (OSError(), 2, Verdict(Outcome.FAILED, None)),
        (KeyError(), 0, Verdict(Outcome.FAILED, None)),
        (JobTimedOut(), 0, Verdict(Outcome.TIMED_OUT, 10)),
        (Fail(), 0, Verdict(Outcome.FAILED, None)),
        (Retry(delay=7), 99, Verdict(Outcome.POSTPONED, 7)),
    ],
)
def test_verdicts(error, earlier_failures, verdict):
    assert RetryPolicy(2, linear(10), (OSError, Fail)).judge(error, earlier_failures) == verdict


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*Outcome, None]), min_size=20, max_size=80))
def test_counts_outlive_the_trimming_of_a_history(events):
    stored = ""
    for outcome in events:
        if outcome in (None, Outcome.LOST):  # an engine appends these without reading the history
            stored += Entry(outcome).line() if outcome else replayed(0)
        else:
            history = History(stored)
            history.add(Entry(outcome, error="one\nline"))
            stored = history.stored()
            assert stored.count("\n") <= 25
    recent = events[max((index for index, outcome in enumerate(events) if not outcome), default=0) :]
    history = History(stored)
    assert history.attempts == len(events) - events.count(None)
    assert history.failures == recent.count(Outcome.FAILED) + recent.count(Outcome.TIMED_OUT)
    assert history.crashes == recent.count(Outcome.LOST)


def test_a_damaged_history_says_so():
    assert "cannot be read" in History("{not json").entries[0].error


def test_a_long_error_keeps_both_its_ends():
    for text in describe(ValueError(f"start {'x' * 10**6} \ud800 end")):
        assert "ValueError: start" in text and "\\ud800 end" in text and len(text) < 17_000

"""How requests share the model, without one."""

import random

import pytest

from layerwatch.serving.http.batching import Batcher, Job
from layerwatch.serving.http.bodies import Refusal


def batcher_at(tokens_a_second, max_wait=10):
    (batcher := Batcher(max_wait, finish=lambda outcomes: None)).done(tokens_a_second, 1.0, {})
    return batcher


def submit(batcher, texts, tokens=10):
    batcher.submit(job := Job(list(range(texts)), tokens))
    return job


def test_a_batch_is_a_quarter_second_and_a_small_request_gets_into_the_next():
    batcher = batcher_at(8_000)
    huge = submit(batcher, 1_000)
    assert len(batcher.take(512, 0)) == pytest.approx(200, abs=1)
    small = submit(batcher, 2)
    assert [turn.job for turn in batcher.take(512, 0)[:6]] == [huge, small, huge, small, huge, huge]


def test_a_slow_model_still_gets_batches_and_a_fast_one_keeps_to_the_limit():
    for speed, size in ((10, 103), (10**9, 512)):
        submit(batcher := batcher_at(speed), 1_000)
        assert len(batcher.take(512, 0)) == size


def test_overload_refuses_those_who_would_wait_too_long_and_says_when_to_return():
    batcher = batcher_at(1_000, max_wait=5)
    first = submit(batcher, 800)  # its own 8 seconds are no wait
    with pytest.raises(Refusal) as refused:
        submit(batcher, 750)
    assert (refused.value.status, refused.value.headers) == (429, {"Retry-After": "3"})
    submit(batcher, 1)
    batcher.drop(first)
    submit(batcher, 750)
    assert batcher.waiting_texts() == 751


def test_every_text_that_is_not_dropped_is_taken_once_and_in_order():
    chance, batcher, taken, dropped = random.Random(0), batcher_at(10**6), {}, {}
    for _ in range(300):
        taken[submit(batcher, chance.randint(1, 30), chance.uniform(3, 500))] = []
        if chance.random() < 0.2:
            batcher.drop(job := chance.choice(list(taken)))
            dropped.setdefault(job, len(taken[job]))
        for job, place, message in batcher.take(chance.randint(1, 20), 0):
            assert place == message
            taken[job].append(message)
    for job, _, message in batcher.take(10**6, 0) + batcher.take(10**6, 0):
        taken[job].append(message)
    assert all(texts == job.messages[: dropped.get(job)] for job, texts in taken.items())
    assert batcher._tokens == pytest.approx(0, abs=1e-3)

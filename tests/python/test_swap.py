"""Swapping two tags, waking on a stream, and the progress of all three calls."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import assert_same, filled, sample

import tensorhold as th


@pytest.fixture
def models(driver, request):
    """Two tags, of which the second sleeps, each with its tensor."""
    tensors = {}
    for number in range(2):
        with th.tag(name := f"{request.node.name} {number}", sleepable=True):
            tensors[name] = filled(sample() + number, "gpu")
    th.sleep(name)
    yield tensors
    for name in tensors:
        th.wake(name)
    tensors.clear()


def is_asleep(name):
    return th.stats()["tags"][name]["asleep"]


def test_a_swap_exchanges_which_tag_is_awake(models):
    first, second = models
    th.swap(sleep=first, wake=second)
    assert is_asleep(first)
    assert_same(models[second], sample() + 1)
    th.swap(sleep=second, wake=first)
    assert_same(models[first], sample())


def test_a_swap_that_is_refused_says_which_tag_is_awake(models):
    first, second = models
    hold = th.hold(models[first])
    with pytest.raises(th.Error, match=f'"{first}" is awake, and "{second}" is asleep.*hold'):
        th.swap(sleep=first, wake=second)
    del hold
    with pytest.raises(TypeError):
        th.swap(first, second)


def test_ctrl_c_in_a_swap_leaves_both_as_they_were(models):
    def interrupt(done, total):
        if done == total:
            raise KeyboardInterrupt

    first, second = models
    with pytest.raises(KeyboardInterrupt):
        th.swap(sleep=first, wake=second, progress=interrupt)
    assert is_asleep(second)
    assert_same(models[first], sample())


def test_a_wake_on_a_stream_needs_no_care_in_our_own_calls(models):
    _, second = models
    with pytest.raises(TypeError, match="stream is a Stream"):
        th.wake(second, stream="default")
    th.wake(second, stream=th.Stream())
    assert not is_asleep(second)
    assert_same(models[second], sample() + 1)


def test_threads_that_swap_opposite_ways_do_not_deadlock(models):
    first, second = models
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda pair: th.swap(sleep=pair[0], wake=pair[1]), [(first, second), (second, first)] * 10))
    assert is_asleep(first) != is_asleep(second)


@pytest.mark.parametrize(("is_terminal", "progress"), [(True, True), (True, False), (False, True)])
def test_a_bar_is_shown_only_on_a_terminal(models, monkeypatch, is_terminal, progress):
    first, second = models
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr("tensorhold._progress._BAR_DELAY_SECONDS", 0)
    th.swap(sleep=first, wake=second, progress=progress)
    th.sleep(second, progress=progress)
    th.wake(first, progress=progress)
    for title in "Swapping", "Sleeping", "Waking":
        assert (title in screen.getvalue()) == (is_terminal and progress)

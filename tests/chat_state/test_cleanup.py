from asgiref.sync import async_to_sync

from agents_app.runtime.worker import maintenance, runner
from chat_state import cleanup
from chat_state.models import Entry, Item, Shard
from tests.chat_state.conftest import Blocking
from tests.chat_state.samples import HOUR, MINUTE, drain, entry, let_pass, now
from tests.support.processes import until
from tests.support.runner import on_runner_loop


def planned():
    return Shard.objects.get().cleanup_at


def expiry(kind):
    return Entry.objects.get(kind=kind).expires_at


def test_only_an_earlier_expiry_moves_the_cleanup(state):
    state.subscribe("t:1")
    assert planned() is None
    lock = state.acquire_lock("t:1", 5 * HOUR)
    state.set("thread-state:t:1", 1, 6 * HOUR)
    state.extend_lock(lock, 6 * HOUR)
    assert planned() == lock.expires_at
    state.set("thread-state:t:1", 1, 4 * HOUR)
    assert planned() == expiry("value")
    state.append_to_list("msg-history:t:1", 1, ttl_ms=3 * HOUR)
    assert planned() == expiry("list")
    state.enqueue("t:1", queued := entry(1, 2 * HOUR), 5)
    assert planned() == queued.expires_at
    state.extend_lock(lock, HOUR)
    assert planned() == expiry("lock")


def test_a_cleanup_removes_what_has_expired_and_plans_the_next(state):
    for thread, ttl in (("t:1:soon", MINUTE), ("t:1:later", 2 * HOUR)):
        state.acquire_lock(thread, ttl)
        state.set(f"thread-state:{thread}", 1, ttl)
        state.append_to_list(f"msg-history:{thread}", 1, ttl_ms=ttl)
        state.enqueue(thread, entry("first", MINUTE), 5)
    state.enqueue("t:1:later", second := entry("second", HOUR), 5)
    state.subscribe("t:1:later")

    let_pass(MINUTE)
    assert cleanup.run_batch() is False
    assert [key.rpartition(":")[2] for key in Entry.objects.values_list("key", flat=True)] == ["later"] * 5
    assert (Item.objects.count(), planned()) == (2, second.expires_at - MINUTE)
    assert async_to_sync(drain)(state.adapter, "t:1:later") == ["second"]

    let_pass(2 * HOUR)
    cleanup.run_batch()
    assert (Entry.objects.get().kind, Item.objects.count(), planned()) == ("subscription", 0, None)


def test_an_outdated_cleanup_does_nothing(state, django_assert_num_queries):
    state.set("k", 1, HOUR)
    shard = Shard.objects.get()
    with django_assert_num_queries(1):
        assert cleanup.clean("default", shard.pk, now()) is False


def test_idle_shards_cost_nothing(state, django_assert_num_queries):
    for number in range(5):
        state.acquire_lock(f"t:{number}", HOUR)
    with django_assert_num_queries(3):  # The other databases, the erasures, and the shards that are due.
        assert cleanup.run_batch() is False


def test_a_backlog_goes_in_batches_and_empty_shards_go_too(state, monkeypatch):
    monkeypatch.setattr(cleanup, "ENTRIES_AT_ONCE", 2)
    for number in range(5):
        state.set(f"k{number}", 1, MINUTE)
    let_pass(MINUTE)
    assert [(cleanup.run_batch(), Entry.objects.count()) for _ in range(3)] == [
        (True, 3),
        (True, 1),
        (False, 0),
    ]
    assert not Shard.objects.exists()
    assert state.set_if_not_exists("k1", 2)


def test_a_serving_runner_cleans_up_by_itself(local, monkeypatch):
    monkeypatch.setattr(maintenance, "EVERY_SECONDS", 0.05)
    Blocking().set("k", 1, 20)
    assert Entry.objects.exists()
    on_runner_loop(lambda: runner.current().serve())
    until(lambda: not Shard.objects.exists(), "the cleanup")

"""What other processes are sent through the channel layer."""

import json

import pytest

from agents_app.models.conversation import Address
from agents_app.runtime.execution import bus
from tests.support.runner import on_runner_loop

ANN, BOB = Address("a", "ann"), Address("a", "bob")


@pytest.fixture
def sent(settings, redis):
    """Publishes events faster than they can be sent, and gives what arrives."""
    backend = "channels_redis.pubsub.RedisPubSubChannelLayer"
    settings.CHANNEL_LAYERS = {"default": {"BACKEND": backend, "CONFIG": {"hosts": [redis.url]}}}

    async def publish(events):
        layer, arrived = bus.shared_layer(), []
        channel = await layer.new_channel()
        for address in (ANN, BOB):
            await layer.group_add(bus.group_name(address), channel)
        await layer.send(channel, {})  # Once that is back, the connections are open.
        await layer.receive(channel)
        for address, event in [*events, (BOB, last := bus.Said("That is all."))]:
            bus.publish(address, event)
        while not arrived or arrived[-1] != (BOB, last):
            address, kind, fields = json.loads((await layer.receive(channel))["event"])
            arrived.append((Address(*address), getattr(bus, kind)(**fields)))
        await layer.flush()
        return arrived[:-1]

    return lambda events: on_runner_loop(lambda: publish(events))


def test_a_turns_chunks_that_wait_for_the_layer_are_sent_as_one(sent):
    bodies = list(map(str, range(100)))
    events = [(address, bus.Chunks(1, n, [body])) for n, body in enumerate(bodies) for address in (ANN, BOB)]
    assert sent(events) == [(ANN, bus.Chunks(1, 0, bodies)), (BOB, bus.Chunks(1, 0, bodies))]


@pytest.mark.parametrize("between", [bus.Said("Hello"), bus.Changed(2), bus.Chunks(3, 1, ["other"])])
def test_no_chunk_overtakes_another_event_of_its_conversation(sent, between):
    events = [(ANN, bus.Chunks(1, 0, ["a"])), (ANN, between), (ANN, bus.Chunks(1, 1, ["b"]))]
    assert sent(events) == events

from functools import partial
from types import SimpleNamespace

import pytest
from daphne.server import Server

from agents_app.live import compat


@pytest.mark.parametrize("send", [Server.handle_reply, partial(Server.handle_reply, SimpleNamespace())])
def test_a_daphne_whose_transport_cannot_be_found_is_warned_of(send):
    with pytest.warns(RuntimeWarning, match="`transport`"):
        assert compat.daphne_connection(send) is None


@pytest.mark.filterwarnings("error")
def test_another_server_and_a_disconnected_client_get_no_warning():
    async def send(message): ...

    assert compat.daphne_connection(send) is None
    assert compat.daphne_connection(partial(Server.handle_reply, SimpleNamespace(transport=None))) is None


@pytest.mark.parametrize(("fields", "name"), [({}, "channel"), ({"channel": object()}, "forceAbortClient")])
def test_a_response_that_cannot_be_aborted_is_warned_of(fields, name):
    connection = compat.DaphneConnection(SimpleNamespace(transport=object(), **fields))
    with pytest.warns(RuntimeWarning, match=f"`{name}`"):
        assert not connection.abort_response()


async def test_frames_that_must_go_the_slow_way_are_warned_of():
    connection = compat.DaphneConnection(SimpleNamespace(transport=object()))
    with pytest.warns(RuntimeWarning, match="`doWrite`"):
        connection.shorten_writes()
    with pytest.warns(RuntimeWarning, match="`serverSend`"):
        assert not connection.send_texts(["{}"])

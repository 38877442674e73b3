"""When Daphne does the TLS itself, short writes get a wrapper in place of the socket's transport."""

import ssl

from websockets.sync.client import connect

from tests.live.visitors import Tab, fresh
from tests.support.processes import free_port


def test_a_reply_streams_whole_through_daphnes_own_tls(site, certificate):
    port = free_port()
    web = site.web("-e", f"ssl:{port}:interface=127.0.0.1:privateKey={certificate}").wait_for_port(port)
    url, trust = (
        f"wss://127.0.0.1:{port}/agents/probe-chat/{fresh()}",
        ssl.create_default_context(cafile=certificate),
    )
    with connect(url, ssl=trust, proxy=None) as connection:
        tab = Tab(connection)
        assert "outcome" not in tab.turn("tokens=100 gap_ms=2")
    assert tab.tokens == list(range(100))
    assert "Traceback" not in web.output
    web.kill()

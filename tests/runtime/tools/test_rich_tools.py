import asyncio
import json
from base64 import b64encode

import pytest
from django.contrib.auth.models import Group
from django.core.files import File
from django.core.files.base import ContentFile
from pydantic_ai import BinaryContent, ToolReturn
from pydantic_ai.ui.vercel_ai.response_types import SourceUrlChunk

from agents_app import Agent, tool
from agents_app.models import ChunkBatch, ToolCall
from agents_app.runtime.tools import concurrent_calls
from agents_app.runtime.tools.pending_calls import OUTCOME_UNKNOWN
from agents_app.runtime.tools.tool_calls import NOT_STORED
from agents_app.testing import drain, replay_with_crashes, scripted_model, tool_call
from tests.runtime.tools.conftest import call, tool_parts
from tests.support.processes import until

PNG = b"\x89PNG-picture"


def of_type(message, kind):
    return [part for part in message["parts"] if part["type"] == kind]


def returning(scripted, value, **options):
    return type("Giver", (scripted,), {"give": tool(name="give", **options)(lambda self: value)})("c")


def test_parallel_calls_overlap_up_to_a_limit_and_others_keep_their_place(scripted, monkeypatch):
    monkeypatch.setattr(concurrent_calls, "MAX_PARALLEL", 2)
    running, seen, both = set(), [], asyncio.Barrier(2)

    class Fetcher(scripted):
        @tool(parallel=True, timeout=20)
        async def fetch(self, n: int):
            running.add(n)
            seen.append(len(running))
            await both.wait()
            running.remove(n)
            return n

        @tool
        async def total(self):
            return [len(running), len(seen)]

    fetches = [call("fetch", n=n) for n in range(6)]
    result = Fetcher("c").save_messages("; ".join([*fetches[:4], call("total"), *fetches[4:]]))
    assert [part["output"] for part in tool_parts(result.message)] == [0, 1, 2, 3, [0, 4], 4, 5]
    assert max(seen) == 2


def test_a_cancel_ends_every_parallel_call(scripted, serving):
    stopped = []

    class Fetcher(scripted):
        @tool(parallel=True)
        async def hang(self):
            stopped.append(False)
            try:
                await asyncio.Event().wait()
            finally:
                stopped.append(True)

    submission = Fetcher("c").submit_messages(f"{call('hang')}; {call('hang')}")
    until(lambda: len(stopped) == 2)
    Fetcher("c").cancel_submission(submission.submission_id)
    assert [part["errorText"] for part in tool_parts(submission.wait().message)] == [OUTCOME_UNKNOWN] * 2
    until(lambda: sum(stopped) == 2)


def test_each_parallel_call_keeps_its_crash_rule_and_a_file_comes_once(db):
    class Mixed(Agent):
        @tool(parallel=True)
        def once(self):
            Group.objects.create(name=f"once {Group.objects.count()}")

        @tool(parallel=True, atomic=True)
        def exactly(self):
            Group.objects.create(name=f"exactly {Group.objects.count()}")

        @tool(parallel=True, idempotent=True)
        def again(self):
            return ContentFile("a,b", name="report.csv")

    def scenario():
        with scripted_model([tool_call(name) for name in ("once", "exactly", "again")], "Done."):
            Mixed("c").submit_messages("Go")
            drain()
        assert Group.objects.filter(name__startswith="once").count() <= 1
        assert Group.objects.filter(name__startswith="exactly").count() == 1
        assert len(of_type(Mixed("c").messages[-1], "file")) == 1

    replay_with_crashes(scenario)


def test_progress_is_sent_while_the_call_runs_and_reaches_no_message(scripted, script, serving, gate):
    class Slow(scripted):
        @tool
        def report(self):
            for row in range(5000):
                self.progress(f"Row {row}")
            gate.pass_()

    def logged():
        return "".join(ChunkBatch.objects.values_list("lines", flat=True))

    submission = Slow("c").submit_messages(call("report"))
    until(lambda: "Row 4999" in logged())
    gate.open()
    assert "Row" not in json.dumps(submission.wait().message) + repr(script.requests[-1][0])
    assert logged().count("data-agents-progress") < 1000
    Slow("c").progress("Outside a tool, nothing happens.")


def test_generators_of_both_kinds_give_what_they_yield(scripted):
    class Lister(scripted):
        @tool
        def plain(self):
            yield from (1, self.tool_call_id is not None)

        @tool
        async def awaited(self):
            yield 1
            yield await Group.objects.acount()

    result = Lister("c").save_messages(f"{call('plain')}; {call('awaited')}")
    assert [part["output"] for part in tool_parts(result.message)] == [[1, True], [1, 0]]


@pytest.mark.parametrize("atomic", [False, True])
@pytest.mark.parametrize(
    "value",
    [
        BinaryContent(PNG, media_type="image/png", identifier="chart", vendor_metadata={"key": "private"}),
        {"charts": [ContentFile(PNG, name="private/chart.png")]},
        ToolReturn(
            "Drawn.",
            content=[BinaryContent(PNG, media_type="image/png", identifier="chart.png")],
            metadata={"key": "private"},
        ),
    ],
    ids=["binary", "django", "tool-return"],
)
def test_a_file_reaches_the_model_and_the_reply_and_metadata_neither(scripted, script, value, atomic):
    agent = returning(scripted, value, atomic=atomic)
    (file,) = of_type(agent.save_messages(call("give")).message, "file")
    assert (file["filename"], file["url"]) == (
        "chart.png",
        f"data:image/png;base64,{b64encode(PNG).decode()}",
    )
    [[note, picture]] = script.last_results
    assert ("chart.png is attached" in note, picture.data, picture.media_type) == (True, PNG, "image/png")
    assert "private" not in json.dumps(agent.messages) + repr(script.requests[-1][0])


def test_a_text_file_on_disk_is_read_to_the_model_and_closed(scripted, script, tmp_path):
    (tmp_path / "stock.csv").write_text("thé,7", encoding="utf-8")
    file = File((tmp_path / "stock.csv").open(encoding="utf-8"))
    returning(scripted, file).save_messages(call("give"))
    assert (script.last_results[0][1].endswith("thé,7"), file.closed) == (True, True)


def test_a_file_over_the_limit_is_refused(scripted, settings):
    settings.AGENTS = {**settings.AGENTS, "MAX_MESSAGE_BYTES": 1000}
    result = returning(scripted, ContentFile(b"x" * 900, name="big.bin")).save_messages(call("give"))
    assert (result.text, of_type(result.message, "file"), ToolCall.objects.get().parts) == (
        NOT_STORED,
        [],
        None,
    )


def test_a_tool_may_name_its_sources(scripted):
    source = SourceUrlChunk(source_id="1", url="https://example.com/faq", title="FAQ")
    result = returning(scripted, ToolReturn("30 days", metadata=[source])).save_messages(call("give"))
    assert (result.text, of_type(result.message, "source-url")[0]["title"]) == ("30 days", "FAQ")

"""From the wheel or a git address to a reply in a browser, by the manual alone."""

import zipfile
from datetime import UTC, datetime

import pytest
from playwright.async_api import expect

from tests.llm.standins.script import Call, Text
from tests.support.manual import add_to_files, blocks
from tests.support.processes import free_port

pytestmark = pytest.mark.timeout(600)  # It downloads every dependency.


def test_the_wheel_holds_both_apps_whole_and_nothing_else(wheel, clone):
    apps = [clone / "agents_app", clone / "chat_state"]
    wanted = {path.relative_to(clone).as_posix() for app in apps for path in app.rglob("*") if path.is_file()}
    assert {"agents_app/py.typed", "chat_state/py.typed"} < wanted
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == wanted


def test_a_git_address_installs_the_same_files_as_the_wheel(wheel, clone, install):
    [installed] = install(f"git+file://localhost{clone}").glob("lib/*/site-packages")
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/RECORD")]
        assert [name for name in names if (installed / name).read_bytes() != archive.read(name)] == []
    assert "vcs_info" in next(installed.glob("django_durable_agents-*/direct_url.json")).read_text()


async def test_a_new_site_gets_a_streamed_and_stored_reply(wheel, install, open_terminal, openai, sign_in):
    terminal = open_terminal(install(wheel.as_uri()))
    _, start_project, run, submit = blocks("installing.md", "sh")
    terminal.run(start_project)
    add_to_files("installing.md", terminal.folder)
    migrate, create_user, serve = run.splitlines()
    today, port = datetime.now(UTC).date().isoformat(), free_port()
    terminal.run(f"{migrate}\n{create_user} --noinput")
    server = terminal.start(f"{serve} {port}").wait_for_port(port)

    openai.script([Call("member_since")], [Text("You joined **today**.")], [Text("Hello from the terminal.")])
    visitor = await sign_in(f"http://127.0.0.1:{port}/", "ada")
    await visitor.send("When did I join?")
    await expect(visitor.replies.locator("strong")).to_have_text("today")
    assert today in openai.last
    assert "Hello from the terminal." in terminal.run(submit)
    await expect(visitor.replies.last).to_have_text("Hello from the terminal.")
    assert any("text-delta" in frame for frame in visitor.received)

    await visitor.page.reload()
    await expect(visitor.replies).to_have_text(["You joined today.", "Hello from the terminal."])
    assert "agents_app.W" not in server.output
    assert "Traceback" not in server.output

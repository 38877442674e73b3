"""The wheel in a site that does everything its own way, deployed as the manual says."""

import shutil
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.llm.standins.script import Call, Text
from tests.packaging.conftest import PASSWORD
from tests.support.manual import add_to_files, blocks
from tests.support.processes import free_port, program
from tests.support.services import AS_ROOT

pytestmark = pytest.mark.timeout(600)

NGINX = """
daemon off; pid nginx.pid; error_log stderr; events {{}} {user}
http {{
    access_log off;
    types {{ text/css css; text/javascript js; image/svg+xml svg; }}
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    server {{
        listen 127.0.0.1:{port};
        location /static/ {{ alias collected/; }}
        location / {{ proxy_pass http://127.0.0.1:{wsgi}; proxy_set_header Host $http_host; }}
        {manual}
    }}
}}
"""
SIGN_UP = f"""
from django.contrib.auth.hashers import make_password
Person(email='ada@example.org', password=make_password({PASSWORD!r}), is_staff=True, is_superuser=True).save()
"""
SHOUT = """() => new Promise(resolve => {
    const socket = new WebSocket(`ws://${location.host}/help/shout`);
    socket.onopen = () => socket.send("still mine");
    socket.onmessage = event => resolve(event.data);
})"""


@pytest.fixture
def site(install, wheel, open_terminal, postgres, redis):
    nginx = program("nginx")
    terminal = open_terminal(install(wheel.as_uri()))
    terminal.run(f'pip install "django-durable-agents[postgres] @ {wheel.as_uri()}"')
    shutil.copytree(Path(__file__).with_name("awkward"), terminal.folder, dirs_exist_ok=True)
    add_to_files("deploying.md", terminal.folder)
    terminal.env.update(
        DJANGO_SETTINGS_MODULE="mysite.settings",
        DATABASE_PORT=postgres.rpartition(":")[2],
        REDIS_URL=redis.url,
    )
    for command in ["makemigrations people", "migrate", "collectstatic", f'shell -c "{SIGN_UP}"']:
        terminal.run(f"python -m django {command}")

    port, asgi, wsgi = free_port(), free_port(), free_port()
    [commands] = [block for block in blocks("deploying.md", "sh") if block.startswith("daphne")]
    [location] = blocks("deploying.md", "nginx")
    daphne, *_ = [terminal.start(line) for line in commands.replace("8001", str(asgi)).splitlines()]
    manual = location.replace("8001", str(asgi)).replace("/agents/", "/help/")
    user = "user root;" if AS_ROOT else ""  # Or it could not read the test's folder.
    (terminal.folder / "nginx.conf").write_text(NGINX.format(port=port, wsgi=wsgi, manual=manual, user=user))
    terminal.start(f"python -m django runserver --noreload {wsgi}").wait_for_port(wsgi)
    terminal.start(f"{nginx} -p {terminal.folder} -c nginx.conf -e stderr").wait_for_port(port)
    daphne.wait_for_port(asgi)
    terminal.url = f"http://127.0.0.1:{port}"
    return terminal


async def test_it_works_among_the_sites_own_users_tasks_sockets_and_pages(site, openai, sign_in):
    openai.script([Text("Welcome.")], [Call("remind_me")], [Text("I will.")], [Text("Here it is.")])
    visitor = await sign_in(site.url, "ada@example.org")
    await expect(visitor.replies).to_have_text(["Welcome."])
    await visitor.send("Remind me.")
    await expect(visitor.replies).to_have_text(["Welcome.", "I will.", "Here it is."])
    assert "ada@example.org will be reminded." in openai.last
    assert "Remind ada@example.org." in openai.last
    assert await visitor.page.evaluate(SHOUT) == "STILL MINE"

    await visitor.page.reload()  # It welcomes them again, under the same key.
    await expect(visitor.replies).to_have_count(3)
    address = visitor.root.evaluate("root => root.dataset.address")
    history = await visitor.page.request.get(f"{site.url}{await address}/get-messages")
    assert len(await history.json()) == 6
    for page in [
        "conversation/1/change/",
        "submission/2/change/",
        "conversation/?q=ada@example.org",
        "usage/",
    ]:
        assert (await visitor.page.goto(f"{site.url}/office/agents_app/{page}")).status == 200, page
    assert visitor.errors == []

    assert "Healthy." in site.run("python -m django agents status")
    left = "Message.objects.count() + Usage.objects.exclude(owner=None, conversation=None).count()"
    erase = f"Person.objects.all().delete(); print('Left:', {left})"
    assert "Left: 0" in site.run(f'python -m django shell -c "{erase}"')
    assert [process.output for process in site.processes if "Traceback" in process.output] == []

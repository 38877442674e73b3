"""The HTML that the server makes for the widget. These need no browser."""

import re
from html import unescape

import pytest
from django.contrib.auth.models import AnonymousUser
from django.contrib.staticfiles.storage import ManifestStaticFilesStorage
from django.core.management import call_command
from django.template import Context, Template, TemplateSyntaxError
from django.utils import translation

from agents_app.exceptions import UnknownAgent
from agents_app.live.markdown import render
from agents_app.runtime.conversations import history
from agents_app.runtime.tools import mcp_servers, pending_calls, tool_calls
from agents_app.wire.reply import UNFINISHED_CALL
from tests.site.agents import Owned


class ModuleStorage(ManifestStaticFilesStorage):
    support_js_module_import_aggregation = True


def tag(arguments, **context):
    return Template("{% load agents %}{% agent_chat " + arguments + " %}").render(Context(context))


def test_a_handle_and_a_slug_with_a_name_are_the_same():
    assert tag("agent", agent=Owned("a b")) == tag('"owned" "a b"')
    assert 'data-address="/agents/owned/a%20b"' in tag('"owned" "a b"')


@pytest.mark.parametrize("arguments", ["misspelt", '"owned"', '"owned" misspelt'])
def test_wrong_arguments_are_explained(arguments):
    with pytest.raises(TemplateSyntaxError, match="agent_chat needs"):
        tag(arguments)


def test_the_list_explains_wrong_arguments(rf):
    for arguments, context in [("misspelt", {"request": rf.get("/")}), ('"owned"', {})]:
        with pytest.raises(TemplateSyntaxError, match="agent_conversations needs"):
            Template("{% load agents %}{% agent_conversations " + arguments + " %}").render(Context(context))


def test_an_unknown_slug_is_named():
    with pytest.raises(UnknownAgent, match="Did you mean 'owned'"):
        tag('"ownd" "one"')


def test_a_sites_own_copy_of_the_template_gets_the_current_strings(settings):
    loader = ("django.template.loaders.locmem.Loader", {"agents_app/chat.html": "<agent-chat></agent-chat>"})
    options = {"loaders": [loader, "django.template.loaders.app_directories.Loader"]}
    settings.TEMPLATES = [{"BACKEND": settings.TEMPLATES[0]["BACKEND"], "OPTIONS": options}]
    html = tag('"owned" "one"')
    assert "<agent-chat></agent-chat>" in html
    assert 'data-name="over-budget"' in html


def test_each_fixed_error_of_a_tool_call_can_be_translated():
    texts = [
        *(tool_calls.FAILED, tool_calls.NOT_STORED, tool_calls.TIMED_OUT, tool_calls.NO_SUCH_TOOL),
        *(pending_calls.NOT_RUN, pending_calls.OUTCOME_UNKNOWN, pending_calls.CLIENT_FAILED),
        *(tool_calls.INVALID_ARGUMENTS, history.WITHDRAWN, mcp_servers.UNREACHABLE, UNFINISHED_CALL),
    ]
    html = unescape(tag('"owned" "one"'))
    assert [text for text in texts if f'data-name="error-{text}"' not in html] == []


def test_the_title_is_escaped():
    assert "<b>" not in tag('"owned" "one" title=title', title="<b>")


def test_the_widget_is_told_what_its_viewer_may_not_approve(rf, customer, staff):
    def staff_tools(owner, viewer):
        request = rf.get("/")
        request.user = viewer
        html = tag("agent", agent=Owned.create(owner.username, owner=owner), request=request)
        return re.search('data-staff-tools="(.*?)"', html)[1].split()

    assert staff_tools(customer, customer) == ["promote"]
    assert staff_tools(staff, staff) == []
    assert staff_tools(customer, AnonymousUser()) == ["deploy", "promote"]


def test_it_takes_the_language_and_the_nonce_of_the_page(settings):
    settings.USE_THOUSAND_SEPARATOR = True
    with translation.override("he"):
        html = tag('"owned" "one"', csp_nonce="abc")
    assert 'lang="he" dir="rtl"' in html
    assert 'data-max-bytes="8388608"' in html
    assert html.count('nonce="abc"') == 2


@pytest.mark.parametrize("storage", [ManifestStaticFilesStorage, ModuleStorage])
def test_collected_modules_find_each_other(settings, tmp_path, storage):
    settings.STATIC_ROOT = tmp_path
    settings.STORAGES = {"staticfiles": {"BACKEND": f"{storage.__module__}.{storage.__name__}"}}
    call_command("collectstatic", interactive=False, verbosity=0, ignore_patterns=["admin"])
    entry = tmp_path / re.search(r'src="/static/(.*chat\.\w{12}\.js)"', tag('"owned" "one"'))[1]
    imported = re.findall(r'from "(.*?)"', entry.read_text())
    assert imported
    assert all((entry.parent / name).exists() for name in imported)


@pytest.mark.parametrize("address", ["https://example.com/a:b", "mailto:a@example.com", "/orders/7", "#top"])
def test_links_open_apart_from_the_page(address):
    link = f'<a href="{address}" target="_blank" rel="noopener noreferrer nofollow">'
    assert link in render(f"[here]({address})")


@pytest.mark.parametrize("address", ["JavaScript:alert(1)", "data:image/png;base64,AA", "ms-word:ofe"])
def test_other_schemes_stay_text(address):
    assert "<a" not in render(f"[here]({address}) <{address}>")

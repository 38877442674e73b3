from django.contrib import admin
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import include, path

STRICT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; "
    "require-trusted-types-for 'script'; trusted-types agent-chat"
)


def chat_page(request, agent, names=""):
    """A widget for each of the comma-separated names. With none, the viewer's own, and their list."""
    response = render(request, "chat_page.html", {"agent": agent, "names": names and names.split(",")})
    response["Content-Security-Policy"] = STRICT_POLICY
    return response


urlpatterns = [
    path("admin/", admin.site.urls),
    path("agents/", include("agents_app.urls")),
    path("chat/<agent>/<names>", chat_page),
    path("chat/<agent>", chat_page),
    path("favicon.ico", lambda request: HttpResponse(status=204)),
]

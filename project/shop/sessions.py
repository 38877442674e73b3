"""What a form does once the session that it was shown in has ended: it leads to a page that says so."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.http import url_has_allowed_host_and_scheme
from django.views import csrf

View = Callable[..., HttpResponse]


def form_of(page: str) -> Callable[[View], View]:
    """For a view that takes a form of that page. Signing in again leads back to it, with a GET."""

    def decorate(view: View) -> View:
        @login_required
        @wraps(view)
        def take_form(request: HttpRequest, **kwargs: Any) -> HttpResponse:
            if request.method == "POST":
                return view(request, **kwargs)
            messages.warning(request, "You had been signed out, so that was not done. Please try again.")
            return redirect(page)

        return take_form

    return decorate


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Signing in changes the CSRF token, which outdates the forms in every other tab."""
    back = request.headers.get("Referer", "")
    is_page = "text/html" in request.headers.get("Accept", "")
    if not (is_page and url_has_allowed_host_and_scheme(back, allowed_hosts=request.get_host())):
        return csrf.csrf_failure(request, reason)
    messages.warning(request, "That page was out of date, so nothing was done. Please try again.")
    return redirect(back)

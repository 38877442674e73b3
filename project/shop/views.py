from typing import cast
from uuid import UUID, uuid4

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_required, permission_required
from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.text import slugify
from django.views.decorators.http import require_safe
from pydantic import TypeAdapter

from agents_app import user_message
from agents_app.exceptions import AgentsError
from agents_app.models import ToolCall
from project.shop.agents import Support
from project.shop.models import Order, Product
from project.shop.sessions import form_of

ANSWERS_SHOWN = 10

may_approve = permission_required("shop.approve_refund", raise_exception=True)


def customer(request: HttpRequest) -> User:
    return cast(User, request.user)


def order_in(call: ToolCall) -> Order | None:
    # The arguments are as the model wrote them, and only the tool gets them converted.
    number = TypeAdapter(int).validate_python(call.arguments["number"])
    return Support(call.conversation.name).orders().numbered(number).first()


@require_safe
@login_required
def home(request: HttpRequest) -> HttpResponse:
    support = Support.of(customer(request))
    context = {
        "support": support,
        "orders": support.orders(),
        "products": [(product, uuid4()) for product in Product.objects.all()],
        "local_model": settings.LOCAL_MODEL.rpartition("/")[2],
    }
    return render(request, "shop/home.html", context)


@form_of("shop:home")
def buy(request: HttpRequest, pk: int) -> HttpResponse:
    product = get_object_or_404(Product, pk=pk)
    try:
        token = UUID(request.POST.get("token", ""))
    except ValueError:
        return HttpResponseBadRequest("The form has no token.")
    details = {"customer": customer(request), "product": product, "total": product.price}
    order, _ = Order.objects.get_or_create(token=token, defaults=details)
    messages.success(request, f"{order} has been placed.")
    return redirect("shop:home")


@form_of("shop:home")
def suggest(request: HttpRequest) -> HttpResponse:
    if not (wish := request.POST.get("wish", "").strip()):
        messages.warning(request, "Say what you are looking for.")
        return redirect("shop:home")
    try:
        product = Support.of(customer(request)).suggest(wish)
        messages.success(request, f"We suggest the {product}, at ${product.price}.")
    except AgentsError:
        messages.warning(request, "The agent could not choose. Try other words.")
    return redirect("shop:home")


@form_of("shop:home")
def ship(request: HttpRequest, number: int) -> HttpResponse:
    """Stands in for the warehouse. Customers may press it, so that they can watch what follows."""
    orders = Order.objects.filter(customer=customer(request)).numbered(number)
    order = get_object_or_404(orders)
    with transaction.atomic():  # The order and its turn commit together, or neither does.
        if orders.ship():
            prompt = f"{order} ({order.product}) has just shipped. Say so in one short sentence."
            Support.of(order.customer).submit_messages(
                user_message(prompt, internal=True), idempotency_key=f"shipped-{order.number}"
            )
    return redirect("shop:home")


@form_of("shop:home")
def digest(request: HttpRequest) -> HttpResponse:
    support = Support.of(customer(request))
    support.schedule(5, support.send_digest, name="early digest")
    messages.success(
        request, "A digest is due in five seconds: here, and by mail, which the terminal prints."
    )
    return redirect("shop:home")


@form_of("shop:home")
def ask_for_a_person(request: HttpRequest) -> HttpResponse:
    name = slugify(request.POST.get("chat", "").rpartition("/")[2])  # From the open chat's address.
    is_theirs = Support.conversations(owner=customer(request)).filter(name=name).exists()
    support = Support(name) if is_theirs else Support.of(customer(request))
    support.hand_over(reason="The customer asked for a person.")
    messages.success(request, "Sign in as staff in a private window, and answer from the Inbox.")
    return redirect("shop:home")


@require_safe
@login_required
@may_approve
def refunds(request: HttpRequest) -> HttpResponse:
    calls = ToolCall.objects.filter(conversation__agent=Support.slug, tool="refund")
    calls = calls.select_related("conversation__owner", "answered_by")
    answered = calls.exclude(answered_at=None).order_by("-answered_at")[:ANSWERS_SHOWN]
    context = {"requests": [(call, order_in(call)) for call in calls.approvals()], "answered": answered}
    return render(request, "shop/refunds.html", context)


@form_of("shop:refunds")
@may_approve
def answer(request: HttpRequest, name: str, call_id: str) -> HttpResponse:
    if (decision := request.POST.get("decision")) not in ("approve", "deny"):
        return HttpResponseBadRequest("The decision must be 'approve' or 'deny'.")
    approved = decision == "approve"  # The page lists what then comes of it.
    if not Support(name).answer_approval(call_id, approved, user=request.user):
        messages.warning(request, "That request is no longer open.")
    return redirect("shop:refunds")

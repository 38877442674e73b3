from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

from django.conf import settings
from django.contrib.auth.models import User
from django.core.mail import EmailMessage

from agents_app import Agent, Turn, tool, user_message
from agents_app.exceptions import NoOwner, ToolError
from project.shop.models import Order, OrderQuerySet, Product

if settings.TELEGRAM_BOT_TOKEN:
    import project.shop.bot  # noqa: F401 - importing registers it.

RECENT_ORDERS = 10


@cache  # One object is one connection, which all conversations share.
def brewing_tools() -> Any:
    from pydantic_ai.mcp import MCPToolset  # It is slow to import, so it waits for the first turn.

    server = MCPToolset(Path(__file__).with_name("brewing_server.py"), init_timeout=60)
    return server.with_metadata(idempotent=True)


class Support(Agent):
    instructions = (
        "You are the support assistant of Fernhill Tea, an online tea shop. "
        "Answer the customer in one or two short sentences, using only these facts. "
        "A member of staff approves each refund."
    )
    client_can_create = True  # For New chat.
    client_can_delete = True
    allow_feedback = True

    @classmethod
    def of(cls, customer: User) -> Self:
        """The conversation that gets the shop's own news. The customer may start others."""
        support = cls.create(f"customer-{customer.pk}", owner=customer)
        if not support.title:
            support.set_title("Your orders")
        return support

    def get_instructions(self, turn: Turn) -> str:
        recent = "\n".join(f"- {order.summary}" for order in self.orders()[:RECENT_ORDERS])
        return f"{self.instructions}\n\nThe customer's latest orders:\n{recent or 'None.'}"

    def get_toolsets(self, turn: Turn) -> list[Any]:
        return [brewing_tools()]

    @tool(idempotent=True)
    def look_up_order(self, number: int) -> str:
        """Find the contents, total and status of one of this customer's orders."""
        return self.order(number).summary

    @tool(needs_approval="shop.approve_refund", atomic=True)
    def refund(self, number: int) -> str:
        """Refund one of this customer's orders in full. Calling this asks a member of staff to approve."""
        order = self.order(number)
        if not self.orders().numbered(number).refund():
            raise ToolError(f"{order} has already been refunded.")
        return f"{order} has been refunded: ${order.total} is on its way back to you."

    @tool(idempotent=True, allow_untrusted=True)
    def call_a_person(self, why: str) -> str:
        """Ask a member of staff to take over. Use it if the customer asks for one, or you cannot help."""
        self.hand_over(reason=why)
        return "A colleague will answer here."

    def suggest(self, wish: str) -> Product:
        """The answer is typed, so the model can only name a product that is for sale."""
        products = {product.name: product for product in Product.objects.all()}
        listed = "\n".join(f"- {name}: {product.description}" for name, product in products.items())
        instructions = f"Name the product that best suits the customer.\n{listed}"
        return products[self.ask(wish, output_type=Literal[*products], instructions=instructions)]

    def on_start(self) -> None:
        if self.name.startswith("customer-"):  # One digest, however many chats there are.
            self.schedule("0 9 * * *", self.send_digest, name="daily digest")

    def send_digest(self, payload: None) -> None:
        if not self.orders().exists():
            return
        prompt = user_message("Sum up where each of my orders stands.", internal=True)
        result = self.save_messages(prompt, signal=self.fiber.signal)  # Cancelling the run stops its turn.
        if result.status == "error":
            raise RuntimeError(result.error)  # So that it is tried again.
        if result.status == "completed" and self.owner.email:
            self.send_email(EmailMessage("Your orders at Fernhill Tea", result.text, to=[self.owner.email]))

    def orders(self) -> OrderQuerySet:
        """Only the owner's, whatever number the model is talked into asking for."""
        try:
            return Order.objects.filter(customer=self.owner).select_related("product")
        except NoOwner:  # `agents submit` can start a conversation under any name.
            return Order.objects.none()

    def order(self, number: int) -> Order:
        if order := self.orders().numbered(number).first():
            return order
        raise ToolError(f"There is no order {number} on this account.")

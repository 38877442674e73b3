"""The demo's products, accounts and first orders. Seeding again adds only what is missing."""

from decimal import Decimal

from django.contrib.auth.models import Permission, User
from django.db import transaction
from django.utils.crypto import salted_hmac

from project.shop.models import Order, Product

PRODUCTS = [
    ("Cast-iron teapot", "800 ml, slow to cool.", "48.00", "teapot", Order.Status.DELIVERED),
    ("Spring sencha", "100 g, grassy and sweet.", "14.50", "tea", Order.Status.SHIPPED),
    ("Stoneware cup", "Glazed in moss green.", "18.00", "cup", Order.Status.PACKING),
]


def password_of(username: str) -> str:
    """As random as the secret key, and the same on each run without being stored."""
    return salted_hmac("project.shop.seed", username, algorithm="sha256").hexdigest()[:16]


@transaction.atomic
def seed() -> tuple[User, User]:
    """Returns the customer and the member of staff."""
    customer, staff = _account("customer", is_staff=False), _account("staff", is_staff=True)
    apps = ["shop", "agents_app", "chat_state", "django_celery_beat"]
    staff.user_permissions.add(*Permission.objects.filter(content_type__app_label__in=apps))
    for name, description, price, picture, status in PRODUCTS:
        details = {"description": description, "price": Decimal(price), "picture": f"shop/{picture}.svg"}
        product, created = Product.objects.get_or_create(name=name, defaults=details)
        if created:
            Order.objects.create(customer=customer, product=product, total=product.price, status=status)
    return customer, staff


def _account(username: str, *, is_staff: bool) -> User:
    details = {
        "is_staff": is_staff,
        "email": f"{username}@example.com",
        "first_name": "Sam" if is_staff else "",
    }
    user, _ = User.objects.get_or_create(username=username, defaults=details)
    if not user.check_password(password_of(username)):  # Setting it again would sign the user out.
        user.set_password(password_of(username))
        user.save(update_fields=["password"])
    return user

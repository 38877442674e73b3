from typing import Self

from django.conf import settings
from django.db import models

FIRST_NUMBER = 1001


class Product(models.Model):
    name = models.CharField(max_length=100, unique=True)
    description = models.CharField(max_length=200)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    picture = models.CharField(max_length=100, help_text="The path of a static file.")

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.name


class OrderQuerySet(models.QuerySet["Order"]):
    def numbered(self, number: int) -> Self:
        return self.filter(pk=number - FIRST_NUMBER + 1)

    # Each transition is one conditional UPDATE, so of two that race only one returns True.

    def ship(self) -> bool:
        return bool(self.filter(status=Order.Status.PACKING).update(status=Order.Status.SHIPPED))

    def refund(self) -> bool:
        return bool(self.exclude(status=Order.Status.REFUNDED).update(status=Order.Status.REFUNDED))


class Order(models.Model):
    class Status(models.TextChoices):
        PACKING = "packing", "Being packed"
        SHIPPED = "shipped", "On its way"
        DELIVERED = "delivered", "Delivered"
        REFUNDED = "refunded", "Refunded"

    customer = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.CASCADE, related_name="orders")
    product = models.ForeignKey(Product, on_delete=models.PROTECT, related_name="orders")
    total = models.DecimalField(max_digits=8, decimal_places=2)
    status = models.CharField(max_length=16, choices=Status, default=Status.PACKING)
    token = models.UUIDField(unique=True, null=True, editable=False)  # Makes a form posted twice count once.

    objects = OrderQuerySet.as_manager()

    class Meta:
        ordering = ["-pk"]
        permissions = [("approve_refund", "Can approve a refund")]

    def __str__(self) -> str:
        return f"Order {self.number}"

    @property
    def number(self) -> int:
        return self.pk + FIRST_NUMBER - 1

    @property
    def summary(self) -> str:
        return f"{self} ({self.product}, ${self.total}) is {self.get_status_display().lower()}."

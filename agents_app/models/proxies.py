"""Views of other tables, which give them a page and permissions of their own in the admin."""

from django.utils.translation import gettext_lazy as _

from agents_app.models.conversation import Conversation
from agents_app.models.fiber import Fiber
from agents_app.models.process import Process
from agents_app.models.tool_call import ToolCall


class Approval(ToolCall):
    class Meta:
        proxy = True
        verbose_name = _("approval")
        verbose_name_plural = _("approvals")
        default_permissions = ("view", "change")


class Handover(Conversation):
    class Meta:
        proxy = True
        verbose_name = _("hand-over")
        verbose_name_plural = _("inbox")
        default_permissions = ("view", "change")


class OutgoingEmail(Fiber):
    class Meta:
        proxy = True
        verbose_name = _("outgoing email")
        verbose_name_plural = _("outgoing emails")
        default_permissions = ("view", "change")


class Overview(Process):
    class Meta:
        proxy = True
        verbose_name = verbose_name_plural = _("overview")
        default_permissions = ("view",)

"""The admin: a record of what happened. Changes go through the runtime, never through a model form."""

from django.contrib import admin

from agents_app import models
from agents_app.admin.approval import ApprovalAdmin
from agents_app.admin.conversation import ConversationAdmin
from agents_app.admin.feedback import FeedbackAdmin
from agents_app.admin.fiber import FiberAdmin
from agents_app.admin.inbox import InboxAdmin
from agents_app.admin.mail import OutgoingEmailAdmin, ReceivedEmailAdmin
from agents_app.admin.overview import OverviewAdmin
from agents_app.admin.schedule import ScheduleAdmin
from agents_app.admin.submission import SubmissionAdmin
from agents_app.admin.usage import UsageAdmin

__all__ = ["register"]


def register(site: admin.AdminSite) -> None:
    """Put the pages on an admin site. The default site has them already."""
    site.register(models.Approval, ApprovalAdmin)
    site.register(models.Conversation, ConversationAdmin)
    site.register(models.Feedback, FeedbackAdmin)
    site.register(models.Fiber, FiberAdmin)
    site.register(models.Handover, InboxAdmin)
    site.register(models.OutgoingEmail, OutgoingEmailAdmin)
    site.register(models.Overview, OverviewAdmin)
    site.register(models.ReceivedEmail, ReceivedEmailAdmin)
    site.register(models.Schedule, ScheduleAdmin)
    site.register(models.Submission, SubmissionAdmin)
    site.register(models.Usage, UsageAdmin)


register(admin.site)

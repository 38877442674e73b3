from django.apps import AppConfig, apps
from django.contrib.auth.signals import user_logged_in, user_logged_out
from django.db.models.signals import pre_delete
from django.utils.module_loading import autodiscover_modules
from django.utils.translation import gettext_lazy as _


class AgentsConfig(AppConfig):
    name = "agents_app"
    verbose_name = _("Agents")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from agents_app import checks  # noqa: F401 - importing registers them.
        from agents_app.models import operations
        from agents_app.runtime import model_methods
        from agents_app.runtime.conversations import erasure, titles, visits
        from agents_app.runtime.files import transfers
        from agents_app.runtime.worker import gauges, maintenance, pruning, visitor_pruning

        operations.runtime = model_methods
        pre_delete.connect(erasure.before_deleting, sender=self.get_model("Conversation"))
        user_logged_in.connect(visits.signed_in)
        user_logged_out.connect(visits.signed_out)
        gauges.register()
        maintenance.register(pruning.prune)
        maintenance.register(visitor_pruning.prune)
        maintenance.register(erasure.sweep_orphans)
        maintenance.register(erasure.forget_owners)
        maintenance.register(transfers.sweep)
        maintenance.register(titles.fill_in)

        if apps.is_installed("anymail"):
            from anymail.signals import inbound

            from agents_app.inbound.anymail_compat import allow_large_mail
            from agents_app.inbound.mail import from_anymail

            inbound.connect(from_anymail)
            allow_large_mail()
        autodiscover_modules("agents")

from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class ChatStateConfig(AppConfig):
    name = "chat_state"
    verbose_name = _("Chat SDK state")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from agents_app.runtime.worker import maintenance
        from chat_state import checks, cleanup, erasing, threads  # noqa: F401 - importing registers them.

        maintenance.register(cleanup.run_batch)

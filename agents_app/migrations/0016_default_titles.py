from typing import Any

from django.db import migrations, transaction

from agents_app.models.titles import fill_in


def give_titles(apps: Any, schema_editor: Any) -> None:
    alias = schema_editor.connection.alias
    rows = [apps.get_model("agents_app", name).objects.using(alias) for name in ("Conversation", "Message")]
    more = True
    while more:
        with transaction.atomic(using=alias):
            more = fill_in(*rows)


class Migration(migrations.Migration):

    atomic = False  # A transaction for each batch, so that no turn waits long for its conversation.

    dependencies = [
        ('agents_app', '0015_titles_and_feedback'),
    ]

    operations = [
        migrations.RunPython(give_titles, migrations.RunPython.noop, hints={"model_name": "conversation"}),
    ]

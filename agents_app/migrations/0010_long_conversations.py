from typing import Any

import agents_app.models.base
from django.db import migrations, models


def mark_notes(apps: Any, schema_editor: Any) -> None:
    """Version 0.1.0 did not record how a message was stored. A note is known by an id that the site chose."""
    messages = apps.get_model("agents_app", "Message").objects.using(schema_editor.connection.alias)
    messages.filter(internal=True, role="user").exclude(message_id__regex="^[0-9a-f]{32}$").update(is_note=True)


class Migration(migrations.Migration):

    dependencies = [
        ('agents_app', '0009_schedule_grace'),
    ]

    operations = [
        migrations.AddField(
            model_name='conversation',
            name='summary',
            field=agents_app.models.base.JSONTextField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name='conversation',
            name='window_start',
            field=models.BigIntegerField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name='message',
            name='is_note',
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.AddField(
            model_name='usage',
            name='cache_read_tokens',
            field=models.BigIntegerField(db_default=0, default=0, verbose_name='tokens read from the cache'),
        ),
        migrations.AddField(
            model_name='usage',
            name='cache_write_tokens',
            field=models.BigIntegerField(db_default=0, default=0, verbose_name='tokens written to the cache'),
        ),
        migrations.AlterField(
            model_name='fiber',
            name='kind',
            field=models.CharField(choices=[('start', 'start'), ('hook', 'hook'), ('signal', 'signal'), ('job', 'job'), ('recovery', 'recovery call'), ('queue', 'queue item'), ('schedule', 'scheduled run'), ('workflow', 'workflow'), ('email', 'incoming mail'), ('message', 'incoming message'), ('delivery', 'delivery'), ('summary', 'summary')], max_length=16, verbose_name='kind'),
        ),
        migrations.AddIndex(
            model_name='message',
            index=models.Index(condition=models.Q(('role', 'system'), ('is_note', True), _connector='OR'), fields=['conversation', 'id'], name='agents_pinned'),
        ),
        migrations.RunPython(mark_notes, migrations.RunPython.noop, hints={"model_name": "message"}),
    ]

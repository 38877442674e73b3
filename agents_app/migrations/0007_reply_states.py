import agents_app.models.base
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('agents_app', '0006_tool_call_parts'),
    ]

    operations = [
        migrations.AddField(
            model_name='message',
            name='outcome',
            field=agents_app.models.base.JSONTextField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name='submission',
            name='language',
            field=models.CharField(blank=True, db_default='', default='', max_length=35, verbose_name='language'),
        ),
        migrations.AddField(
            model_name='submission',
            name='model_retry_at',
            field=models.DateTimeField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name='toolcall',
            name='allow_self_approval',
            field=models.BooleanField(db_default=True, default=True, editable=False),
        ),
    ]

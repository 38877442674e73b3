import agents_app.telemetry.propagation
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('agents_app', '0013_tenants'),
    ]

    operations = [
        migrations.AddField(
            model_name='fiber',
            name='trace_context',
            field=models.TextField(blank=True, default=agents_app.telemetry.propagation.current, editable=False, null=True),
        ),
        migrations.AddField(
            model_name='submission',
            name='trace_context',
            field=models.TextField(blank=True, default=agents_app.telemetry.propagation.current, editable=False, null=True),
        ),
    ]

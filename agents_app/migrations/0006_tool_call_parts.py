import agents_app.models.base
from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0005_process"),
    ]

    operations = [
        migrations.AddField(
            model_name="toolcall",
            name="parts",
            field=agents_app.models.base.JSONTextField(blank=True, editable=False, null=True),
        ),
    ]

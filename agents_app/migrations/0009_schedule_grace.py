from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ("agents_app", "0008_retries_deliveries_and_erased_usage"),
    ]

    operations = [
        migrations.AddField(
            model_name="fiber",
            name="start_by",
            field=models.DateTimeField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name="schedule",
            name="grace",
            field=models.DurationField(blank=True, null=True, verbose_name="grace"),
        ),
    ]

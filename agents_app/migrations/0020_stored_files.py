import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0019_shares"),
    ]

    operations = [
        migrations.AddField(
            model_name="receivedemail",
            name="file",
            field=models.CharField(blank=True, db_default="", default="", editable=False, max_length=64),
        ),
        migrations.CreateModel(
            name="StoredFile",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("reference", models.CharField(max_length=64)),
                ("size", models.PositiveBigIntegerField(default=0)),
                ("storage", models.CharField(max_length=255)),
                ("name", models.CharField(blank=True, max_length=1024)),
                ("content", models.BinaryField(null=True)),
                ("turn", models.BigIntegerField(blank=True, null=True)),
                ("due_at", models.DateTimeField(db_index=True)),
                ("claimable_at", models.DateTimeField()),
                ("created_at", models.DateTimeField()),
                (
                    "conversation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="agents_app.conversation",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["conversation", "reference"], name="agents_files")],
            },
        ),
    ]

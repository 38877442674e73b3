import agents_app.models.base
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('agents_app', '0011_erased_usage_owner'),
    ]

    operations = [
        migrations.CreateModel(
            name='TurnStep',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('key', models.CharField(max_length=64)),
                ('name', models.TextField()),
                ('value', agents_app.models.base.JSONTextField(blank=True, null=True)),
                ('reply_steps', models.PositiveIntegerField()),
                ('submission', models.ForeignKey(db_constraint=False, db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='steps', to='agents_app.submission')),
            ],
            options={
                'default_permissions': (),
                'constraints': [models.UniqueConstraint(fields=('submission', 'key'), name='agents_steps_stored_once')],
            },
        ),
    ]

from django.db import migrations


class Migration(migrations.Migration):
    """Only the model is renamed. Its table is not, since version 0.1.0 writes to it during a deploy."""

    dependencies = [
        ('agents_app', '0004_finish_reason'),
    ]

    operations = [
        migrations.AlterModelTable(name='pulse', table='agents_app_pulse'),
        # A proxy's base is not renamed with its model.
        migrations.DeleteModel(name='Overview'),
        migrations.RenameModel(old_name='Pulse', new_name='Process'),
        migrations.CreateModel(
            name='Overview',
            fields=[
            ],
            options={
                'verbose_name': 'overview',
                'verbose_name_plural': 'overview',
                'proxy': True,
                'default_permissions': ('view',),
                'indexes': [],
                'constraints': [],
            },
            bases=('agents_app.process',),
        ),
    ]

from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('agents_app', '0003_queue_indexes'),
    ]

    operations = [
        migrations.AddField(
            model_name='submission',
            name='finish_reason',
            field=models.CharField(blank=True, db_default='', default='', max_length=16, verbose_name='finish reason'),
        ),
    ]

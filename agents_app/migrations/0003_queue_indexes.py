from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('agents_app', '0002_subject_database_and_claimed_at'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name='submission',
            name='agents_turn_live',
        ),
        migrations.AddIndex(
            model_name='fiber',
            index=models.Index(condition=models.Q(('finished_at__isnull', True)), fields=['conversation', 'id'], name='agents_fiber_open'),
        ),
        migrations.AddIndex(
            model_name='submission',
            index=models.Index(condition=models.Q(('finished_at__isnull', True), ('typed', True)), fields=['conversation', 'finished_at'], name='agents_turn_typed'),
        ),
    ]

import django.db.models.functions.comparison
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('agents_app', '0018_lease_holders'),
    ]

    operations = [
        migrations.AddField(
            model_name='fiber',
            name='share',
            field=models.TextField(db_default='', editable=False),
        ),
        migrations.AddField(
            model_name='submission',
            name='share',
            field=models.TextField(db_default='', editable=False),
        ),
        migrations.AddIndex(
            model_name='fiber',
            index=models.Index(models.F('share'), django.db.models.functions.comparison.Coalesce('claimable_at', 'created_at'), condition=models.Q(('finished_at__isnull', True)), name='agents_fiber_shares'),
        ),
        migrations.AddIndex(
            model_name='submission',
            index=models.Index(models.F('share'), django.db.models.functions.comparison.Coalesce('claimable_at', 'created_at'), condition=models.Q(('finished_at__isnull', True)), name='agents_turn_shares'),
        ),
    ]

import agents_app.models.indexes
import django.db.models.functions.comparison
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('agents_app', '0022_rate_limits'),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name='fiber',
            name='agents_fiber_line',
        ),
        migrations.RemoveIndex(
            model_name='fiber',
            name='agents_fiber_due',
        ),
        migrations.RemoveIndex(
            model_name='fiber',
            name='agents_fiber_open',
        ),
        migrations.RemoveIndex(
            model_name='fiber',
            name='agents_fiber_shares',
        ),
        migrations.RemoveIndex(
            model_name='submission',
            name='agents_turn_line',
        ),
        migrations.RemoveIndex(
            model_name='submission',
            name='agents_turn_due',
        ),
        migrations.RemoveIndex(
            model_name='submission',
            name='agents_turn_shares',
        ),
        migrations.AddIndex(
            model_name='fiber',
            index=agents_app.models.indexes.GuardedIndex(condition=models.Q(('finished_at__isnull', True)), fields=['conversation', 'lane', 'id'], guard=models.Q(('lane__isnull', False)), name='agents_fiber_line'),
        ),
        migrations.AddIndex(
            model_name='fiber',
            index=agents_app.models.indexes.GuardedIndex(condition=models.Q(('finished_at__isnull', True)), fields=['conversation', 'id'], guard=models.Q(('id__gt', 0)), name='agents_fiber_open'),
        ),
        migrations.AddIndex(
            model_name='fiber',
            index=agents_app.models.indexes.GuardedIndex(condition=models.Q(('finished_at__isnull', True)), fields=['claimable_at'], guard=models.Q(('claimable_at__isnull', False)), name='agents_fiber_due'),
        ),
        migrations.AddIndex(
            model_name='fiber',
            index=agents_app.models.indexes.GuardedIndex(models.F('share'), django.db.models.functions.comparison.Coalesce('claimable_at', 'created_at'), condition=models.Q(('finished_at__isnull', True)), guard=models.Q(('share__isnull', False)), name='agents_fiber_shares'),
        ),
        migrations.AddIndex(
            model_name='submission',
            index=agents_app.models.indexes.GuardedIndex(condition=models.Q(('finished_at__isnull', True)), fields=['conversation', 'id'], guard=models.Q(('conversation__isnull', False)), name='agents_turn_line'),
        ),
        migrations.AddIndex(
            model_name='submission',
            index=agents_app.models.indexes.GuardedIndex(condition=models.Q(('finished_at__isnull', True)), fields=['claimable_at'], guard=models.Q(('claimable_at__isnull', False)), name='agents_turn_due'),
        ),
        migrations.AddIndex(
            model_name='submission',
            index=agents_app.models.indexes.GuardedIndex(models.F('share'), django.db.models.functions.comparison.Coalesce('claimable_at', 'created_at'), condition=models.Q(('finished_at__isnull', True)), guard=models.Q(('share__isnull', False)), name='agents_turn_shares'),
        ),
    ]

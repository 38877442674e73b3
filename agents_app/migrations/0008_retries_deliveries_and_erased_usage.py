import agents_app.models.base
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('agents_app', '0007_reply_states'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name='fiber',
            name='delivery_id',
            field=models.CharField(blank=True, editable=False, max_length=255, null=True),
        ),
        migrations.AddField(
            model_name='fiber',
            name='earlier_failures',
            field=agents_app.models.base.JSONTextField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name='submission',
            name='delivery_id',
            field=models.CharField(blank=True, editable=False, max_length=255, null=True),
        ),
        migrations.AddField(
            model_name='submission',
            name='earlier_failures',
            field=agents_app.models.base.JSONTextField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name='submission',
            name='retried_at',
            field=models.DateTimeField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name='usage',
            name='erased_agent',
            field=models.CharField(blank=True, db_default='', default='', editable=False, max_length=100),
        ),
        migrations.AlterField(
            model_name='usage',
            name='conversation',
            field=models.ForeignKey(blank=True, db_index=False, null=True, on_delete=django.db.models.deletion.DO_NOTHING, related_name='usage', to='agents_app.conversation'),
        ),
        migrations.AddIndex(
            model_name='fiber',
            index=models.Index(condition=models.Q(('delivery_id__isnull', False)), fields=['delivery_id'], name='agents_fiber_delivery_id'),
        ),
        migrations.AddIndex(
            model_name='submission',
            index=models.Index(condition=models.Q(('delivery_id__isnull', False)), fields=['delivery_id'], name='agents_turn_delivery_id'),
        ),
    ]

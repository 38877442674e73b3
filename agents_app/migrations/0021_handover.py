import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('agents_app', '0020_stored_files'),
        ('contenttypes', '0002_remove_content_type_name'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='Handover',
            fields=[
            ],
            options={
                'verbose_name': 'hand-over',
                'verbose_name_plural': 'inbox',
                'proxy': True,
                'default_permissions': ('view', 'change'),
                'indexes': [],
                'constraints': [],
            },
            bases=('agents_app.conversation',),
        ),
        migrations.AddField(
            model_name='conversation',
            name='handed_over_at',
            field=models.DateTimeField(blank=True, editable=False, null=True, verbose_name='handed over'),
        ),
        migrations.AddField(
            model_name='conversation',
            name='handover_reason',
            field=models.TextField(blank=True, db_default='', default='', editable=False, verbose_name='reason'),
        ),
        migrations.AddField(
            model_name='conversation',
            name='taken_by',
            field=models.ForeignKey(blank=True, db_constraint=False, db_index=False, editable=False, null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='+', to=settings.AUTH_USER_MODEL, verbose_name='taken by'),
        ),
        migrations.AlterField(
            model_name='submission',
            name='action',
            field=models.CharField(choices=[('append', 'append'), ('compute', 'append what the caller computes'), ('edit', 'edit'), ('regenerate', 'regenerate'), ('continue', 'continue'), ('answer', 'go on after tool answers'), ('catch-up', 'answer what was left during a hand-over')], default='append', max_length=16, verbose_name='action'),
        ),
        migrations.AddIndex(
            model_name='conversation',
            index=models.Index(condition=models.Q(('handed_over_at__isnull', False)), fields=['handed_over_at'], name='agents_inbox'),
        ),
        migrations.AddIndex(
            model_name='conversation',
            index=models.Index(condition=models.Q(('taken_by__isnull', False)), fields=['taken_by'], name='agents_taken'),
        ),
    ]

import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('agents_app', '0016_default_titles'),
    ]

    operations = [
        migrations.CreateModel(
            name='VisitorEvent',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(choices=[('send', 'Send'), ('create', 'Create'), ('end', 'End')], max_length=16)),
                ('visitor', models.CharField(max_length=32)),
                ('network', models.CharField(blank=True, max_length=32)),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                'default_permissions': (),
            },
        ),
        migrations.AddField(
            model_name='conversation',
            name='visitor',
            field=models.CharField(blank=True, db_default='', default='', editable=False, max_length=32),
        ),
        migrations.AddField(
            model_name='usage',
            name='for_visitor',
            field=models.BooleanField(db_default=False, default=False, editable=False, verbose_name='for a visitor'),
        ),
        migrations.AlterField(
            model_name='submission',
            name='source',
            field=models.CharField(choices=[('client', 'client'), ('server', 'server'), ('schedule', 'schedule'), ('webhook', 'webhook'), ('email', 'email'), ('messenger', 'messenger'), ('visitor', 'visitor')], default='server', max_length=16, verbose_name='source'),
        ),
        migrations.AddIndex(
            model_name='conversation',
            index=models.Index(condition=models.Q(('visitor', ''), _negated=True), fields=['visitor'], name='agents_visitors'),
        ),
        migrations.AddIndex(
            model_name='usage',
            index=models.Index(condition=models.Q(('for_visitor', True)), fields=['created_at'], name='agents_visitors_usage'),
        ),
        migrations.AddIndex(
            model_name='visitorevent',
            index=models.Index(fields=['visitor', 'kind', 'created_at'], name='agents_visitor_events'),
        ),
        migrations.AddIndex(
            model_name='visitorevent',
            index=models.Index(fields=['network', 'kind', 'created_at'], name='agents_network_events'),
        ),
        migrations.AddIndex(
            model_name='visitorevent',
            index=models.Index(fields=['kind', 'created_at'], name='agents_old_visitor_events'),
        ),
    ]

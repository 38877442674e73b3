from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('agents_app', '0012_turn_steps'),
    ]

    operations = [
        migrations.AddField(
            model_name='conversation',
            name='tenant',
            field=models.CharField(blank=True, db_default='', default='', max_length=255, verbose_name='tenant'),
        ),
        migrations.AddField(
            model_name='usage',
            name='tenant',
            field=models.CharField(blank=True, db_default='', default='', max_length=255, verbose_name='tenant'),
        ),
        migrations.AddIndex(
            model_name='conversation',
            index=models.Index(fields=['tenant'], name='agents_tenants'),
        ),
        migrations.AddIndex(
            model_name='usage',
            index=models.Index(fields=['tenant', 'created_at'], name='agents_tenant_usage'),
        ),
    ]

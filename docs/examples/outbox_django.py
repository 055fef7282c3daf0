"""The outbox as a Django model. Put it in an app's models.py, and let a migration create the table."""

import json
import uuid

from django.db import models
from django.utils import timezone


class WebhookOutbox(models.Model):
    id = models.BigAutoField(primary_key=True)
    uid = models.UUIDField(default=uuid.uuid4)
    created_at = models.DateTimeField(default=timezone.now)
    project_id = models.TextField()
    event_type = models.TextField()
    # Text, not a JSONField: PostgreSQL's jsonb would reorder the keys.
    data = models.TextField()
    workspace_id = models.TextField(blank=True)
    subject = models.TextField(blank=True)
    api_version = models.TextField(blank=True)
    occurred_at = models.DateTimeField(null=True, blank=True)
    idempotency_key = models.TextField(blank=True)
    error = models.TextField(blank=True)

    class Meta:
        db_table = "webhook_outbox"


def publish(project_id: str, event_type: str, data: object) -> None:
    """Call this inside the transaction.atomic() that makes the change."""
    WebhookOutbox.objects.create(project_id=project_id, event_type=event_type, data=json.dumps(data))

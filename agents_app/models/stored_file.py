from django.core.files.storage import InvalidStorageError, storages
from django.db import models

from agents_app.exceptions import StorageUnavailable
from agents_app.models.base import PrimaryQuerySet
from agents_app.models.conversation import ERASED_WITH_IT, Conversation
from agents_app.wire.text import MAX_ID_LENGTH


class StoredFile(models.Model):
    """A file in `STORAGE`. Other rows of its conversation hold its `reference`. See `runtime.files`."""

    # Without one, the row only says that `name` has yet to be deleted from the storage.
    conversation = models.ForeignKey(
        Conversation,
        null=True,
        on_delete=ERASED_WITH_IT,
        related_name="+",
        db_index=False,
        db_constraint=False,
    )
    reference = models.CharField(max_length=64)
    size = models.PositiveBigIntegerField(default=0)
    storage = models.CharField(max_length=MAX_ID_LENGTH)  # Its alias, which outlives a change of the setting.
    name = models.CharField(max_length=1024, blank=True)
    content = models.BinaryField(null=True)  # Only until the storage has it.
    # The pk of the last turn that produced it, whose reply may not be stored yet.
    turn = models.BigIntegerField(null=True, blank=True)
    due_at = models.DateTimeField(db_index=True)  # When to upload it, or to check that it is still in use.
    claimable_at = models.DateTimeField()
    created_at = models.DateTimeField()

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["conversation", "reference"], name="agents_files")]

    def __str__(self) -> str:
        return self.name or self.reference

    def read(self) -> bytes:
        """Raises `FileNotFoundError` if it is gone for good, and `StorageUnavailable` if it may come back."""
        if self.content is not None:
            return bytes(self.content)
        try:
            with storages[self.storage].open(self.name, "rb") as file:
                return bytes(file.read())
        except (FileNotFoundError, InvalidStorageError) as error:
            raise FileNotFoundError(f"The storage {self.storage!r} has no file {self.name}.") from error
        except Exception as error:  # Each backend has errors of its own.
            raise StorageUnavailable(f"The storage {self.storage!r} cannot be read: {error!r}") from error

"""The index. Any change here needs a migration in `migrations/versions/`.

Times are seconds since the epoch. Paths count from the data directory.
"""

from pacsnode.store.index.tables import accounts, audit, batches
from pacsnode.store.index.tables.base import Base
from pacsnode.store.index.tables.catalogue import (
    ClinicalRow,
    FormerRegionFile,
    Instance,
    Matrix,
    RegionFile,
    SetAside,
    StoredFile,
    Study,
)
from pacsnode.store.index.tables.deliveries import Delivery, DeliveryState
from pacsnode.store.index.tables.models import Activation, StoredModel
from pacsnode.store.index.tables.runs import Release, ResultObject, Run, Slot
from pacsnode.store.index.tables.workers import Task

REVISION = "0003"

__all__ = [
    "Activation",
    "Base",
    "ClinicalRow",
    "Delivery",
    "DeliveryState",
    "FormerRegionFile",
    "Instance",
    "Matrix",
    "RegionFile",
    "Release",
    "ResultObject",
    "Run",
    "SetAside",
    "Slot",
    "StoredFile",
    "StoredModel",
    "Study",
    "Task",
    "accounts",
    "audit",
    "batches",
]

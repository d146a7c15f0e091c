"""The index. Any change here needs a migration in `migrations/versions/`.

Times are seconds since the epoch. Paths count from the data directory.
"""

from pacsnode.store.tables import accounts, audit, batches
from pacsnode.store.tables.base import Base
from pacsnode.store.tables.catalogue import (
    ClinicalRow,
    FormerRegionFile,
    Instance,
    Matrix,
    RegionFile,
    SetAside,
    StoredFile,
    Study,
)
from pacsnode.store.tables.deliveries import Delivery, DeliveryState
from pacsnode.store.tables.models import Activation, StoredModel
from pacsnode.store.tables.runs import Release, ResultObject, Run, Slot
from pacsnode.store.tables.work import Task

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

"""PET: the tracer, one decay reference, and standardised uptake values."""

from pacsnode.imaging.pet.activity import calibrate
from pacsnode.imaging.pet.suv import in_suv, weight_that_counts

__all__ = ["calibrate", "in_suv", "weight_that_counts"]

"""Work on many stored or remote studies: reprocessing, retrieval and schedules."""

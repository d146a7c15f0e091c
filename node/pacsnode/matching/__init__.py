"""From a study's contents and a profile to the jobs that they make."""

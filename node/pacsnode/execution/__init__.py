"""What happens in a child: a job's case is opened, measured, scored and encoded."""

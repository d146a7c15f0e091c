"""Flow as measurements, segments, maps and pages."""

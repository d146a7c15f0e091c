"""Scripts that make the networks which pacsnode ships. They are not installed with it."""

import pacsnode  # noqa: F401 - it switches onnxruntime's telemetry off before torch can import it

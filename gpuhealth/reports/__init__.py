"""Results as text, JSON, CSV, HTML or DCGM's format, and the bundle."""

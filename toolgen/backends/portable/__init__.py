"""Plain C11 for any core, and for the host. Every operator has a kernel here."""

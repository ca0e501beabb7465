"""What every layer shares: errors, files, locks, templates and the values that people type."""

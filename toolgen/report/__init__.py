"""What a build tells its user: report.json, the manifest, and the lines that end it."""

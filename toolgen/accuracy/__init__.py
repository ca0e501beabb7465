"""Sample files, and how close a model's results are to the float ones, on the host and on a target."""

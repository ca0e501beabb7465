"""Run a built image on a target, and judge what it does."""

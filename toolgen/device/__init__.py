"""Talking to a target, emulated or real, and putting an image on it."""

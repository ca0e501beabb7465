"""Calls into the user's own copy of Arm's CMSIS-NN."""

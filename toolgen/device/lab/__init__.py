"""Boards that a labgrid coordinator shares out: `place=`."""

"""Replay a kernel launch on a GPU, time it, and compare the memory that it leaves."""

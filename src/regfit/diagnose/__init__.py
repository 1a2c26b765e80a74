"""Limits, findings, and what is live at the peak."""

"""Account for one kernel's registers: its limit, its count, and what is live at its peak."""

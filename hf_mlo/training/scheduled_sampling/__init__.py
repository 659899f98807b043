"""Scheduled sampling: the schedule, its callback and the oracles."""

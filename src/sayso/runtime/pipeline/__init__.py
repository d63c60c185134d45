"""The stages that every call passes through. Start at `scheduler.py`."""

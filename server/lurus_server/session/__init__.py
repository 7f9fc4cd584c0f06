"""Open sessions: how one is opened, and what it holds."""

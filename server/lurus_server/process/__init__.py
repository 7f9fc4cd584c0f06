"""Child processes: spawning, their environment and their sandbox."""

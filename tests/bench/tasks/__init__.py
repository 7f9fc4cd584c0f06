"""Small coding tasks with hidden checks, run through an installed agent against any model."""

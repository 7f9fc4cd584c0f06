"""models/http."""

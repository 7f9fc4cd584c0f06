"""Diffs for a model to review: a pull request's, or a checkout's."""

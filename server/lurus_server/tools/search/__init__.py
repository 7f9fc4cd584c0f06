"""The work of Grep and Glob, which run ripgrep."""

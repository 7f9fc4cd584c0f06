"""What prompts did to files: finding it, showing it, and taking it back.

A session's `tracker` scans the project just before and just after each command, hook and MCP call,
and hears from the editing tools directly. A scan compares the disk with the `baseline`, whose
contents lie in the project's `cache` or in its repository. Each difference is an edit between two
`versions` of a file. The journal holds the `edits`, and the session's own folder their contents, so
a session needs nothing else and is removed whole. `recorded` reads them back and shows them,
`restore` makes edits all or none, and `patches` merges a patch into a checkout. `worktrees` gives a
session a copy of the checkout, and brings its changes home.
"""

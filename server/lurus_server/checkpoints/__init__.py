"""What prompts did to files: finding it, showing it, and taking it back.

A session's `tracker` looks at the project just before and just after each command, hook and MCP
call, and hears from the editing tools directly. A look compares the disk with the `baseline`,
whose contents lie in the project's `cache` or are `committed`; `listing` says what git ignores.
Each difference is an edit between two `versions` of a file. The journal holds the `edits`, and the
session's own folder their contents, so a session needs nothing else and is removed whole. `patches`
turns edits into a diff and a diff into edits, `restore` makes edits all or none, and `checkout`
copies a checkout.
"""

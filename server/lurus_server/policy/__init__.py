"""Decides whether a tool call is allowed, refused or needs approval.

A tool describes its call as an `Access`. `findings` and `shell` work out what it would touch, and
`places` says what kind of place each path is. `policy` weighs that against the mode and the user's
`rules`, kept in a `rulebook`; `scopes` offers rules to remember. It reads the file system, but
writes nothing, runs nothing and asks nobody. Of the server it imports only `core`.
"""

"""Decides whether a tool call is allowed, refused or needs approval.

A tool describes its call as an `Access`. `findings` and `shell` work out what it would touch;
`places` says what kind of place each path is, and `nearby` what may be read outside the project.
`policy` weighs that against the mode and the user's `rules`, kept in a `rulebook`; `scopes` offers
rules to remember. `created` remembers what the agent made, in the session's journal. Apart from
that, the policy changes nothing and asks nobody.

`access`, `created`, `rules` and `shell.tables` load at the start, so they import none of the rest.
"""

"""Lets confined commands reach the hosts, and use the credentials, that the user allows.

`network.Network` is one session's. The sandbox holds its commands to loopback, where `proxy`
listens and carries their traffic on. A host is admitted by a rule, by `registries`, by
`lock_files`, or by an answer to one of the `questions`. `credentials` serves the `stand_in` for gh,
ssh and signing. Nothing here is loaded before a session's first command or fetch.
"""

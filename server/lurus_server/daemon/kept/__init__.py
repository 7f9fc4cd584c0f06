"""Sessions that outlive their client.

Theory of operation
-------------------

    client ── pipe ── daemon ──┐
                               ├── Unix socket ── keeper, with one session
    client ── pipe ── daemon ──┘

A `keeper` is a daemon that is started apart from its client. It serves each connection to its
socket as another daemon serves its pipe, and its `audience` hands the session's events to those
that are attached. `questions` decides which of them is asked what.

The daemon that a client spawned is the `front`. It serves its own sessions, and passes the requests
for a kept one over a `link`. `sockets` has what the two must agree on before the protocol begins.

The front routes a request by its session, and an answer or a handle by the keeper's *tag*, which
ends each name that the keeper makes up. A new keeper has a new tag, so an answer that was meant for
a dead one approves nothing.

Lines on the socket have no limit on their length, and the front makes its own handles for them.
So a client can still read a large value after the keeper has gone.
"""

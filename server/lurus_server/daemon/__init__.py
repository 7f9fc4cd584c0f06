"""The connection to the client: lines in, requests served, events out.

`lifetime` owns the start and every ending. `connection` reads lines, has the `parser` validate
them, and serves each at once or from the `queue`. The `registry` knows the open sessions, and the
two `*_requests` modules answer all requests but prompts. `client` carries questions to the client
over the `pipe`. No other package knows that there is a pipe.
"""

"""The connection to the client: lines in, requests served, events out.

`lifetime` owns the start and every ending. The `inbox` reads lines from the `pipe`, has the
`parser` validate them and keeps their order. The `connection` looks each request up in the `table`
and gives it to its handler in `at_once` or `requests/`, which works with the `services` that the
`flags` set up. The `registry` knows the open sessions, and `client` carries their questions to the
client. What does not fit in a line waits in `overflow` or the `pager`. No other package knows that
there is a pipe.
"""

"""What the commands and the Python API share.

`console` writes to stdout and stderr, `stdin` reads piped input, `options` builds the parsers,
`progress` puts events into words, `output` prints a prompt's outcome, `kept` follows a kept
session, and `interruption` catches signals. The single prompt loads all of these, so they import
nothing slow.

A batch, a review and the `attempts` at a prompt run their sessions as a `fleet`, under trio and
within one `budget`. `browser` opens the address of a login. `changes`, `applying` and `rewinding`
word what became of files.
"""

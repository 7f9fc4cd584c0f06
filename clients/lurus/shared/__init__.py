"""What the commands and the Python API share: standard streams, flags, signals and progress.

`console` writes to stdout and stderr, `stdin` reads piped input, `options` builds the parsers,
`progress` puts events into words, and `interruption` catches signals. None of them speaks to the
daemon. The single prompt loads them all, so they import nothing slow.
"""

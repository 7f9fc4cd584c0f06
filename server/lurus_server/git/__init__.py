"""The only code that knows git: how to run it, where its files lie, and what it prints.

`layout` finds and names git's files, and starts no process. What they hold is for git to say, so
that every format of index, references and objects works: `run` runs it safely on a stranger's
repository, and `settings`, `listing`, `blobs` and `diffs` ask it. `private` makes repositories of
our own, for patches and for copies of a checkout.
"""

"""A session's own copy of the user's checkout, and the way back for what it changes there.

Theory of operation

A `worktree` lies beside its session's journal, and goes when that does. Its files are recorded as a
tree once it is set up, and again whenever somebody asks. Nobody else works there, so the difference
of the first tree and the last is the session's, and nothing need be guessed. `files` says which
files a tree holds.

Two kinds of difference are not the session's work. A stash or a switch of branches takes the user's
own work out of the files, and `set_aside` puts that back into the last tree. What only the `verify`
command wrote is `check_output`, and is taken out of it.

`applying` merges the last tree into the checkout. The base of each path is its version in the
last apply that was not undone, or else in the first tree.
"""

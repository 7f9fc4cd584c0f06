"""Working out what a shell command would do, without running it.

`lexer`, `words` and `syntax` parse the text. `walk` follows the tree, tracking folders and
variables in a `state` and turning words into arguments with `expansion`. Each simple command is an
`invocation`, which `programs` judges from `tables` or hands to `files`, `transfers` or `git`.
What cannot be understood raises `Unclear`, and is never taken for harmless.
"""

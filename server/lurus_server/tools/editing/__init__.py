"""The work of Edit, Write and apply_patch.

`changes` plans and writes a call's changes, for which `revising` works out each file's new text.
The other modules match, compare and check text, and touch no file.
"""

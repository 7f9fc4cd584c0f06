"""Keeps secret values out of what models, clients and journals get.

`files` finds a project's secret files, `values` picks the secrets out of them and of variables,
and `matcher` finds those in text; `assignments` finds those that need their name beside them.
`git_settings` finds the tokens in git's settings. `masking` joins them all, and is what other
packages use. `leaks` judges a change that is about to be published. The package only reads files.
"""

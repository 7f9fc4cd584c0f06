"""Keeps secret values out of what models, clients and journals get.

`files` finds a project's secret files, `values` picks the secrets out of them and of variables,
and `matcher` finds those in text; `assignments` finds those that need their name beside them.
`masking` joins the four, and is what other packages use. It only reads files.
"""

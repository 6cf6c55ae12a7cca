"""This package holds the result of a run as data, and shows it.

`stored.py` defines a `Report` and its JSON form, for which `findings.py` converts each finding.
`merge.py` joins the reports of several runs. `terminal.py` prints a report, `html.py` makes a web
page of it from the files in `page/`, and `outputs.py` writes the report files that a command was
asked for. While cases still run, `progress.py` draws a progress bar.
"""

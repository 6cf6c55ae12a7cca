"""Make a self-contained web page. Its script builds only what is on screen, from embedded data."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path

import jinja2

from opvet.findings import REMARKS
from opvet.report.stored import Report, plain_cases
from opvet.suite import BAD, STATUSES, Table

_PAGE = Path(__file__).with_name("page")


def html_text(report: Report, tables: Sequence[Table]) -> str:
    template, style, script = (
        (_PAGE / name).read_text("utf-8") for name in ("page.html", "page.css", "page.js")
    )
    cases = plain_cases(report.cases)
    for case in cases:
        del case["details"]
    return (
        jinja2.Environment(autoescape=True)
        .from_string(template)
        .render(
            report=report,
            style=style,
            script=script,
            script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            data={
                "cases": cases,
                "tables": [vars(table) for table in tables],
                "statuses": STATUSES,
                "bad": BAD,
                "remarks": REMARKS,
            },
        )
    )

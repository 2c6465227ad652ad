"""Run a page of the docs, and check or refresh the output that is pasted into it.

    python tests/pages.py docs/audit.md README.md

rewrites whatever those pages show that their code no longer prints. Read the diff afterwards, since
the prose around it may need to change too. In a `text` block, a line of three dots is a cut.
"""

import contextlib
import difflib
import io
import os
import re
import sys
import tempfile
from pathlib import Path

CUT = "...\n"
_OUTPUT = re.compile(r"(?<=```text\n).*?(?=```)", re.S)


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))


def printed_by(page):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(code_of(page), page.name, "exec"), {"__name__": "__main__"})
    return printed.getvalue()


def stale_passages(text, printed):
    """The passages of pasted output that were not printed. Only their spacing may differ."""
    passages = [passage for block in _OUTPUT.findall(text) for passage in block.split(CUT)]
    return [one for one in passages if one.strip() and _spaced(one) not in _spaced(printed)]


def refreshed(text, printed):
    """The page with the nearest run of printed lines in place of each stale passage."""
    stale = stale_passages(text, printed)

    def block(match):
        passages = match[0].split(CUT)
        return CUT.join(_nearest(one, printed) if one in stale else one for one in passages)

    return _OUTPUT.sub(block, text)


def _spaced(text):
    return f" {' '.join(text.split())} "


def _nearest(passage, printed):
    """The run of printed lines that is most like the passage. A bullet is kept whole."""
    items = re.findall(r"^- .*\n(?:  \S.*\n)*|^.*\n", printed, re.M)
    count = len(re.findall(r"^- .*\n(?:  \S.*\n)*|^.*\n", passage, re.M))
    runs = [
        "".join(items[first : first + length])
        for first in range(len(items))
        for length in range(max(count - 2, 1), count + 3)
    ]

    def likeness(run):
        words = [re.sub(r"-?\d[\d,.]*", "#", text).split() for text in (passage, run)]
        exact = difflib.SequenceMatcher(None, passage.split(), run.split(), autojunk=False)
        return difflib.SequenceMatcher(None, *words, autojunk=False).ratio() + exact.ratio() / 10

    return max(runs, key=likeness).strip("\n") + "\n"


if __name__ == "__main__":
    if folder := os.environ.get("CFP_DATA"):
        os.environ["CFP_DATA"] = str(Path(folder).resolve())
    for page in [Path(name).resolve() for name in sys.argv[1:]]:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            text, printed = page.read_text("utf-8"), printed_by(page)
        page.write_text(refreshed(text, printed), "utf-8")
        print(f"{page.name}: {len(stale_passages(text, printed))} refreshed")

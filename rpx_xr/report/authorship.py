"""How a report or a figure is known to be ours, so that the command may write over it.

Markdown, LaTeX and HTML are formats that people edit, or paste into their own documents. Ours end
with a stamp: a comment that holds a checksum of the text before it. So those that someone has
worked on no longer count. The other formats are known by what they say anyway.
"""

import csv
import io
import itertools
import json
import re
import zlib
from collections.abc import Callable

AUTHOR = "rpx-xr"  # also in a figure's metadata

_STAMP = f"Written by {AUTHOR}, checksum "
_COMMENTS = {".md": "\n<!-- {} -->\n", ".tex": "% {}\n", ".html": "<!-- {} -->\n"}

# A report in CSV has all the columns of one of these sets, whatever else it has.
_CSV_COLUMNS = (
    {"phase_mean", "phase_mean_low", "overall_mean", "n_cells", "notes"},  # means
    {"phi_paired", "n_eff", "n_dropped", "notes"},  # summarize
    {"rank_estimate", "p_best", "ranked_by", "notes"},  # compare
    {"against", "verdict", "loss_low", "detectable_loss"},  # check
    {"rank_estimate", "keeps_rank", "hangs_on"},  # sensitivity
    {"scenes_needed", "seeds_needed"},  # plan
)
# But with the layout "tasks", each of its columns after the labels is a task's statistic.
_OF_A_TASK = re.compile(r".*: (j_min|jedi|phi\w*?|\w+\[.*\]|win_rate)(_low|_high)?", re.DOTALL)


def stamped(text: str, suffix: str) -> str:
    """A report's text with its stamp, if its format takes one."""
    if suffix not in _COMMENTS:
        return text
    text = text if text.endswith("\n") else text + "\n"
    return text + _COMMENTS[suffix].format(f"{_STAMP}{_checksum(text)}")


def _checksum(text: str) -> str:
    """Without white space, which git and editors change unasked."""
    return f"{zlib.crc32(''.join(text.split()).encode(errors='backslashreplace')):08x}"


def is_ours(content: bytes, suffix: str) -> bool:
    """Whether these bytes are surely a report or a figure of ours in the format of `suffix`."""
    if suffix in (".pdf", ".png"):
        return _is_our_figure(content)
    if suffix == ".csv":
        return _is_our_csv(content)
    text = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    if suffix in _COMMENTS and _STAMP in text:
        before, _, last_line = text.rstrip().rpartition("\n")
        return stamped(before, suffix).endswith(f"\n{last_line}\n")
    return suffix in _WITHOUT_STAMP and _WITHOUT_STAMP[suffix](text)


def _is_our_figure(content: bytes) -> bool:
    if re.search(
        rb"/Creator \(%b\)|tEXtSoftware\0%b" % (AUTHOR.encode(), AUTHOR.encode()), content
    ):
        return True
    # Before figures were stamped, our PDFs stood out from matplotlib's usual ones by having
    # TrueType fonts and no date. Nothing set our PNGs apart.
    has_truetype = b"/Creator (Matplotlib" in content and b"/CIDFontType2" in content
    return has_truetype and b"/CreationDate" not in content


def _is_our_csv(content: bytes) -> bool:
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors="replace", newline="")
    try:
        header = next(csv.reader(lines), [])
    except csv.Error:
        return False
    if "model" not in header or "scene" in header:
        return False
    of_tasks = list(itertools.dropwhile(lambda name: ": " not in name, header))
    has_limits = any(name.endswith("_low") for name in of_tasks)
    is_by_task = has_limits and all(map(_OF_A_TASK.fullmatch, of_tasks))
    return is_by_task or any(columns <= set(header) for columns in _CSV_COLUMNS)


def _is_our_json(text: str) -> bool:
    try:
        document = json.loads(text)
        return "results" in document and "rpx_xr_version" in document["provenance"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return False


# Markdown from before reports were stamped is ours if each block is one that we wrote then.
_UNSTAMPED_BLOCK = re.compile(
    r"""
    \#\#\ (Task\ |Each\ task's\ |Mean\ |Change\ in\ |Verdict:\ |Sensitivity\ of\ |Ranks\ under\ ).*
    | \#\#\ (The\ best\ metric\ and\ phase\ .*|.*\ shared\ scenes?.*)
    | \#\#\ (Runs|Missing|Worse|Inconclusive)
    | \|.*\|\n(\|\ (:--|--:)\ )+\|(\n\|.*\|)+  # a table
    | -\ .*\.(\n-\ .*\.)*  # its notes
    | (?P<caption>.*(
        %\ t\ intervals\ over\  | %\ intervals\ from\ [\d,]+\ resamples
        | Bold:\ the\ best\ estimate | P\(best\)\ is\ the\ share | not\ another\ training\ run
        | other\ protocols\ \(seed
    ).*\.)
    | .*(better\ than\ every\ other\ ranked\ model|or\ a\ phase\ lacks\ them)\.
    | (Not\ shown\ to\ |Better\ than\ |Worse\ than\ |The\ check\ (passes|fails)\.\ Of\ ).*\.
    """,
    re.VERBOSE,
)


def _is_unstamped_markdown(text: str) -> bool:
    blocks = [_UNSTAMPED_BLOCK.fullmatch(block) for block in text.strip().split("\n\n")]
    return all(blocks) and any(block and block["caption"] for block in blocks)


def _is_unstamped_latex(text: str) -> bool:
    opening = "% Needs \\usepackage{booktabs}. With graphicx, a wide table shrinks to fit.\n"
    return text.startswith(opening + "\\providecommand{\\rpx") and "\\begin{document}" not in text


def _is_unstamped_html(text: str) -> bool:
    is_sealed = "content=\"default-src 'none'; img-src data:;" in text[:1000]
    return is_sealed and f"\n<p>Computed by {AUTHOR} " in text


_WITHOUT_STAMP: dict[str, Callable[[str], bool]] = {
    ".json": _is_our_json,
    ".xml": lambda text: bool(re.match(rf'<\?xml.*\n<testsuites name="{AUTHOR} check"', text)),
    ".md": _is_unstamped_markdown,
    ".tex": _is_unstamped_latex,
    ".html": _is_unstamped_html,
}

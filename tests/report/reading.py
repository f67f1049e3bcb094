"""Reports read back by parsers that we did not write."""

import html
import re
from html.parser import HTMLParser

import pandas as pd
from markdown_it import MarkdownIt


class Page(HTMLParser):
    """The tags of a page, and its tables as DataFrames of text. `marks` has bold and the like."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.marks, self.rows, self.in_cell = [], [], [], False
        self.feed(text)
        self.tables = [
            pd.DataFrame(rows, columns=head).set_index(head[0]) for head, *rows in self.rows
        ]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "table":
            self.rows.append([])
            self.marks.append({})
        elif tag == "tr":
            self.rows[-1].append([])
        elif tag in ("td", "th"):
            self.rows[-1][-1].append("")
            self.in_cell = True
        elif self.in_cell and tag in ("strong", "em", "b", "u"):
            head, *_, row = self.rows[-1]
            self.marks[-1][row[0], head[len(row) - 1]] = tag

    def handle_endtag(self, tag):
        self.in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        if self.in_cell:
            self.rows[-1][-1][-1] += data


def from_markdown(text):
    return Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))


def markdown_tables(text):
    return from_markdown(text).tables


def numbers(*texts):
    found = re.findall(r"(?<![\w.])[-+]?\d[\d.]*(?:e-?\d+)?", " ".join(texts))
    return [float(each) for each in found]


def words(text):
    return " ".join(text.split())


def captions(source):
    """Those of a LaTeX file's tables."""
    return re.findall(r"^\\caption\{(.*)\}$", source, re.MULTILINE)


def bold(marks):
    """The (row, column) of the bold cells, from one table's `Page.marks`."""
    return {cell for cell, tag in marks.items() if tag in ("strong", "b")}


def sections(text):
    """The page's sections by their anchors."""
    return dict(re.findall(r'<section id="(\w+)">(.*?)</section>', text, re.DOTALL))


def finding(section):
    return html.unescape(re.match(r'\s*<h2>.*</h2>\s*<p class="finding">(.*)</p>', section)[1])

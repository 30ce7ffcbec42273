"""Reads the manual: its headings, links and fenced examples."""
import re
from collections import Counter
from dataclasses import dataclass

from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = r"^ *```(\w*)\n(.*?)^ *```$"
HEADING = r"^#+ ([^\n]*)$"


@dataclass
class Block:
    language: str
    text: str


def format_anchor(heading):
    """Returns the anchor that GitHub generates for `heading`."""
    words = re.sub(r"\]\([^)]*\)", "", heading).lower()
    return re.sub(r"[^\w\- ]", "", words).replace(" ", "-")


def read_prose(page):
    return re.sub(FENCE, "", page.read_text(), flags=re.M | re.S)


def list_anchors(page):
    seen = Counter(map(format_anchor, re.findall(HEADING, read_prose(page), re.M)))
    return {f"{name}-{n}" if n else name for name, count in seen.items() for n in range(count)}


def list_links(page):
    text = re.sub(r"`[^`]*`", "code", read_prose(page))
    targets = re.findall(r"\]\(([^)]+)\)", text) + re.findall(r'src="([^"]+)"', text)
    return [target for target in targets if "://" not in target]


def read_blocks():
    """By PAGE#ANCHOR, with " 2", " 3", ... for the further ones under a heading. `text` blocks
    show output, and are numbered apart, as PAGE#ANCHOR text."""
    blocks, seen = {}, Counter()
    for page in PAGES:
        section = page.stem
        for matches in re.finditer(f"{FENCE}|{HEADING}", page.read_text(), re.M | re.S):
            language, text, heading = matches.groups()
            if heading:
                section = f"{page.stem}#{format_anchor(heading)}"
                continue
            name = f"{section} text" if language == "text" else section
            seen[name] += 1
            blocks[f"{name} {seen[name]}" if seen[name] > 1 else name] = Block(language, text)
    return blocks


BLOCKS = read_blocks()

#!/usr/bin/env python3
"""Print the public API of the soklyn crate, a declaration a line, from its documentation.

    cargo doc --all-features --no-deps
    scripts/api.py > docs/api.txt
"""

import html
import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"), "doc", "soklyn")
DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>|<h[34] class="code-header">(.*?)</h[34]>', re.S)
# What follows these on a page is true of nearly every type, or is listed on the pages of the implementors.
LISTED_ELSEWHERE = re.compile(r'<h2 id="(?:blanket-implementations|implementors)"')
TOGGLE = re.compile(r"<summary class=\"hideme\">.*?</summary>|<a href=\"#\" class=\"tooltip\".*?</a>", re.S)
ALWAYS = re.compile(r" !?(?:Freeze|Unpin|UnsafeUnpin|UnwindSafe|RefUnwindSafe|StructuralPartialEq) for ")


def text(markup: str) -> str:
    spaced = TOGGLE.sub("", markup).replace('<div class="where">', " ")
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", spaced)).split()).rstrip(",")


def declarations(page: str) -> list[str]:
    """The item itself, its own members, and the traits that it implements without their members."""
    own, _, traits = LISTED_ELSEWHERE.split(page)[0].partition('id="trait-implementations"')
    lines = [text(item or member) for item, member in DECLARATION.findall(own)]
    lines += [line for _, member in DECLARATION.findall(traits) if re.match(r"impl|type ", line := text(member))]
    return [line for line in lines if not ALWAYS.search(line)]


def main() -> None:
    if not PAGES.is_dir():
        sys.exit(f"{PAGES} is missing; run `cargo doc --all-features --no-deps` first")
    for path in sorted(PAGES.rglob("*.*.html")):
        if lines := declarations(path.read_text()):
            print("::".join([*path.relative_to(PAGES.parent).parts[:-1], path.name.split(".")[1]]))
            print(*(f"    {line}" for line in lines), sep="\n")
    exports = re.findall(r"<code>(pub use .*?)</code>", (PAGES / "prelude" / "index.html").read_text())
    print("soklyn::prelude", *sorted(f"    {text(export)}" for export in exports), sep="\n")


if __name__ == "__main__":
    main()

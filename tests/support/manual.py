"""Reads the examples out of the manual's pages. CONTRIBUTING.md says how an example is written."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def file_name(block):
    """Returns the file that a YAML block names in its first line, as in `# job.yaml`, or None."""
    named = re.match(r"# (\S+\.yaml)\n", block)
    return named and named[1]


def save_files(page, folder):
    """Writes the YAML blocks that name a file, as a reader would. Those of examples/ exist already."""
    for block in blocks(page, "yaml"):
        if (name := file_name(block)) and not name.startswith("examples/"):
            with (folder / name).open("x") as file:
                file.write(block)


def sessions(page):
    """Yields each command of the page's console blocks, with the output that is shown for it."""
    for block in blocks(page, "console"):
        before, *parts = re.split(r"^\$ ((?:.*\\\n)*.*)\n", block, flags=re.MULTILINE)
        assert before == "", f"a console block of {page.name} does not begin with `$ `"
        for command, shown in zip(parts[::2], parts[1::2], strict=True):
            yield command.replace("\\\n", ""), shown


def is_shown(printed, shown):
    """Tells whether `shown` is the text. A line of `...` stands for any lines, and in a line for any part."""
    lines = [
        r"(?:.*\n)*" if line.strip() == "..." else ".*".join(map(re.escape, line.split("..."))) + r" *\n"
        for line in shown.splitlines()
    ]
    return re.fullmatch("".join(lines), printed) is not None

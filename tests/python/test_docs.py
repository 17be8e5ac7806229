"""The manual's pages agree with each other and with the files that they point to."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
PAGES = sorted(ROOT.glob("docs/*.md"))


def read(path):
    return path.read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", read(page), flags=re.M | re.S)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """Each file that a page points to, with the anchor in it or ""."""
    for target in re.findall(r"\]\(([^):\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        name, _, anchor = target.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


def test_every_link_leads_to_a_file_and_a_heading():
    found = [(page, *link) for page in [README, *PAGES] for link in links(page)]
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page, file, anchor in found
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert any(anchor for _, _, anchor in found)
    assert not broken


def test_the_readme_leads_to_every_page():
    assert PAGES
    assert not set(PAGES) - {file for file, _ in links(README)}


def test_the_readme_shows_the_example_that_the_demo_runs():
    for language, name in (("yaml", "scale.yaml"), ("c", "scale.cu")):
        shown = re.search(rf"```{language}\n(.*?)```", read(README), re.S)[1]
        assert shown in read(ROOT / "client/examples/scale" / name)


def test_every_sample_alert_has_advice():
    alerts = set(re.findall(r"alert: (\w+)", read(ROOT / "config/alerts.yaml")))
    assert alerts
    assert alerts == set(re.findall(r"`(Ringd\w+)`", read(ROOT / "docs/operations.md")))

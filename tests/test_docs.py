import os
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from typer.main import get_command

from antivenom.auditing.effort import EFFORTS
from antivenom.auditing.probes import PROBES
from antivenom.cli import app
from antivenom.core.choices import Defence
from antivenom.core.limits import Limits

DOCS = Path(__file__).parents[1] / "docs"
PAGES = sorted([*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")])


def test_the_library_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", (DOCS / "library.md").read_text("utf-8"), re.DOTALL)), {})
    assert (tmp_path / "report/report.html").exists()


def test_every_probe_and_budget_is_documented():
    for probe in PROBES.values():
        assert f"| `{probe.name}` | {probe.threat} |" in (DOCS / "findings.md").read_text("utf-8")
    for budget, effort in EFFORTS.items():
        row = " | ".join(f"{size:,}" for size in vars(effort).values())
        assert f"| `{budget}` | {row} |" in (DOCS / "audit.md").read_text("utf-8")


def test_the_guides_commands_run(tmp_path):
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (DOCS / "guides.md").read_text("utf-8"), re.DOTALL))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    assert (tmp_path / "antivenom-hardened/harden.html").exists() and (tmp_path / "planted/implant.html").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_options_that_a_page_shows_exist(page):
    for line in re.findall(r"(?:^|`|-m )antivenom ([a-z][^`#\n]*)", "\n".join(shown_code(page)), re.MULTILINE):
        command = get_command(app)
        for word in line.split():
            command = command.commands[word] if hasattr(command, "commands") else command
        known = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
        assert set(re.findall(r"--[a-z-]+", line)) <= known | {"--help"}, line


def shown_code(page):
    return re.findall(r"(?s:(?<=```sh\n).*?(?=```))|`antivenom [^`\n]+`", page.read_text("utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, section in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        linked = page.parent / file if file else page
        assert linked.exists(), file
        if section:
            titles = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], section


def test_every_limit_and_defence_is_documented():
    assert all(f"`{field.name}`" in (DOCS / "serving.md").read_text("utf-8") for field in fields(Limits))
    assert all(f"| `{name}` |" in (DOCS / "hardening.md").read_text("utf-8") for name in Defence)

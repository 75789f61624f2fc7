"""The manual's commands and links."""

import csv
import re
import shlex
from pathlib import Path

import pytest
import typer

from layerwatch.cli.app import app
from layerwatch.monitor.config.loading import load_settings
from layerwatch.review.console import serve_console
from tests.support.models import CALIBRATION, NORMAL, OTHERS, REFERENCE, STRANGE
from tests.support.paths import ROOT
from tests.support.reviews import Api
from tests.support.services import eventually

PAGES = {path.stem: path for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}


def read(page):
    return PAGES[page].read_text(encoding="utf-8")


def commands(page):
    """The arguments of each `layerwatch` command in a shell block."""
    script = "".join(re.findall(r"```sh\n(.*?)```", read(page), re.DOTALL)).replace("\\\n", "")
    lines = re.findall(r"^layerwatch (.*?)(?: > .*)?$", script, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("page", sorted(page for page in PAGES if commands(page)))
def test_every_command_parses(page):
    for arguments in commands(page):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        assert command.make_context("layerwatch", arguments).args == []


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    for page, path in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
            target = path.parent / file if file else path
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page, file)
    assert set(re.findall(r"^\| .*?docs/([\w-]+)\.md", read("README"), re.MULTILINE)) == PAGES.keys() - {
        "README"
    }


def test_the_walk_from_a_csv_to_an_alert_and_a_reviewed_message(cli, model, topics, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"train": REFERENCE, "validation": CALIBRATION, "test": NORMAL, "other": STRANGE + OTHERS[:60]}
    for name, texts in files.items():
        with Path(f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([text] for text in ["text", *texts])
    for section in ("METRICS", "REVIEW"):
        monkeypatch.setenv(f"LAYERWATCH_{section}__LISTEN", "127.0.0.1:0")
    ours = {"NAME_OR_DIR": model, "localhost:9092": topics.address, "traffic": topics.input}
    sending = re.search(r"```python\n(.*?)```", read("getting-started"), re.DOTALL)[1]
    exec(sending.replace("localhost:9092", topics.address).replace("traffic", topics.input), {})

    for arguments in commands("getting-started"):
        if arguments[:2] == ["review", "serve"]:
            with serve_console(load_settings(Path(arguments[-1]))) as url:
                api = Api(url)
                eventually(lambda api=api: api.get("overview")["incidents"] and len(api.items()) > 10)
                assert api.decide(api.items(limit=10), "out_of_scope")[0] == 200
        else:
            ending = ["--until-idle", "0"] if arguments[0] == "run" else []
            status, out, said = cli(*(ours.get(word, word) for word in arguments), *ending)
            assert status == 0, out + said
    assert len(Path("decisions.csv").read_text(encoding="utf-8").splitlines()) == 11
    assert Path("profiles/next/profile.json").exists()

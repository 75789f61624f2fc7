import re
import tomllib

from tests.deploy.files import ROOT, image_command, image_environment, instructions, parse

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_the_user_is_a_number_and_not_root():
    """Kubernetes's runAsNonRoot cannot check a name."""
    user, group = map(int, instructions("USER")[-1].split(":"))
    assert user > 0
    assert group > 0
    assert f"useradd --uid {user} " in instructions("RUN")[0]


def test_the_builder_gets_what_the_wheel_needs_and_nothing_else():
    lines = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert lines[0] == "*"
    allowed = {line[1:] for line in lines if line.startswith("!")}
    copies = [line.split() for line in instructions("COPY", last_stage=False) if "--from" not in line]
    assert {source for *sources, _ in copies for source in sources} == allowed
    assert all((ROOT / name).exists() for name in allowed)
    wheel = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert {PROJECT["project"]["readme"], *wheel["packages"], *wheel["force-include"]} <= allowed


def test_every_extra_for_live_traffic_is_installed():
    defaults = dict(line.split("=") for line in instructions("ARG", last_stage=False))
    extras = PROJECT["project"]["optional-dependencies"].keys() - {"dev", "benchmarks", "peers", "ray"}
    assert set(defaults["EXTRAS"].split(",")) == extras


def test_the_default_command_is_the_monitor():
    (program,) = image_command("ENTRYPOINT")
    assert program in PROJECT["project"]["scripts"]
    assert parse(image_command("CMD"))["role"] == "all"


def test_torch_needs_no_compiler(monkeypatch):
    from torch._native.common_utils import check_native_jit_disabled

    for name, value in image_environment().items():
        if name.startswith("TORCH_"):
            monkeypatch.setenv(name, value)
    assert check_native_jit_disabled.__wrapped__()  # past its cache


def test_the_commands_and_paths_of_the_docs_exist():
    page = (ROOT / "docs" / "deploy.md").read_text(encoding="utf-8").replace("\\\n", "")
    commands = re.findall(r"(?:-- layerwatch|--rm monitor|layerwatch:[cg]pu) +([a-z][^#\n`]*)", page)
    assert {command.split()[0] for command in commands} == {"run", "fit", "doctor", "serve"}
    for command in commands:
        parse(command.split())
    for path in re.findall(r"(?<![\w/])deploy/[\w/.-]*", page):
        assert (ROOT / path).exists()
    for link in re.findall(r"\]\(([\w./-]+)[#)]", page):
        assert (ROOT / "docs" / link).exists()

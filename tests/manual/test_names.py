"""The variables, commands and routes that the manual names are those that exist."""

import re

from server.deploy.options import DeployOptions
from server.settings import Settings
from tests.manual.pages import FENCE, PAGES, SPAN, examples, text_of
from tests.manual.running import cli
from tests.support.server import ROOT, ok

MANUAL = "\n".join(map(text_of, PAGES))
SPANS = [" ".join(span.split()) for _, span in SPAN.findall(FENCE.sub("", MANUAL))]
COMMANDS = [each.text for page in PAGES for each in examples(page) if each.language == "sh"]

VARIABLE = re.compile(r"\bTASKAPPS_[A-Z_]*[A-Z]\b")
# Our Modal image sets these for itself.
PRIVATE_VARIABLES = {"TASKAPPS_CONTAINER_FOLDER", "TASKAPPS_CONTAINER_SQLITE"}
DEPLOY_VARIABLES = {f"TASKAPPS_DEPLOY_{name.upper()}" for name in DeployOptions.model_fields}
# Docker's volume, the model's own routes, and prefixes of routes that are in no API document.
NOT_ROUTES = {"/data", "/v1", "/openenv", "/ui/api"}


def variables_in(*folders):
    files = (path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    return {name for path in files for name in VARIABLE.findall(path.read_text())}


def test_variables():
    read = variables_in("taskapps", "rubrics", "envs", "server") - PRIVATE_VARIABLES
    read |= {f"TASKAPPS_{name.upper()}" for name in Settings.model_fields}
    read |= {name for name in variables_in("tests") if name.startswith("TASKAPPS_TEST_")}
    assert set(VARIABLE.findall(MANUAL)) - DEPLOY_VARIABLES == read - DEPLOY_VARIABLES


def test_deploy_options_which_are_also_variables():
    rows = re.findall(r"^\| (`--.*?) \|", text_of("docs/deployment.md"), re.MULTILINE)
    flags = re.findall(r"`--([\w-]+)`", " ".join(rows))
    assert {flag.replace("-", "_") for flag in flags} == set(DeployOptions.model_fields)


def flags_of(command):
    own = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    return own.union({"--help"}, *map(flags_of, getattr(command, "commands", {}).values()))


def uses_of_taskapps():
    """(subcommand, the rest), wherever the manual calls it."""
    pattern = r"^(?:\w+=\S+ )*(?:\.venv/bin/)?taskapps ([a-z][\w-]*)(.*)"
    return [found.groups() for text in SPANS + COMMANDS if (found := re.match(pattern, text))]


def test_subcommands():
    named = {name for name, _ in uses_of_taskapps()}
    # The table of synth-ai's commands has ours in its second column.
    section = text_of("docs/synth-ai.md").partition("| `synth-ai` | `taskapps` |")[2]
    for row in section.partition("\n\n")[0].splitlines()[2:]:
        named |= set(re.findall(r"`([\w-]+)", row.split("|")[2]))
    assert named == set(cli().commands)


def test_subcommands_of_traces():
    section = text_of("docs/export.md").partition("## `taskapps traces`")[2].partition("\n## ")[0]
    named = re.findall(r"^\| `(\w+)", section, re.MULTILINE)
    assert set(named) == set(cli().commands["traces"].commands)


def test_the_flags_of_a_subcommand_are_its_own():
    unknown = [
        f"{name} {flag}"
        for name, rest in uses_of_taskapps()
        for flag in re.findall(r"(?<= )--?[a-z][\w-]*", rest)
        if flag not in flags_of(cli().commands[name])
    ]
    assert unknown == []


def test_a_flag_that_stands_alone_exists():
    named = {found[0] for span in SPANS if (found := re.match(r"--[\w-]+", span))}
    of_others = {"--build-arg", "--force", "--strict", "--trace"}
    of_others |= {"--enable-auto-tool-choice", "--logprobs-mode", "--tool-call-parser"}  # vLLM's
    assert {flag for flag in named - flags_of(cli()) if not flag.startswith("--ws-")} <= of_others


def test_make_targets():
    named = {found[1] for text in SPANS + COMMANDS if (found := re.match(r"make ([\w-]+)", text))}
    assert named <= set(re.search(r"\.PHONY: (.*)", (ROOT / "Makefile").read_text())[1].split())


def shape(path):
    return re.sub(r"\{\w+\}|<\w+>", "{}", path.partition("?")[0]).rstrip("/") or "/"


def routes_in(text):
    """(method, path). A list such as "`POST /env/{app}/step`, `fork`" shares what comes first."""
    found = set()
    for line in text.splitlines():
        methods, last = [], None
        cell = line.split("|")[1] if line.startswith("|") else None
        for span in re.findall(r"`([^`]+)`", cell or line):
            if span in ("GET", "POST", "DELETE"):
                methods = [span]
                last = None
            elif route := re.fullmatch(r"(GET|POST|DELETE) (/\S*).*", span):
                methods = [route[1]] if last else [*methods, route[1]]
                last = route[2]
            elif cell and last and re.fullmatch(r"/\S*|[a-z]+", span):
                last = span if span[0] == "/" else f"{last.rpartition('/')[0]}/{span}"
            else:
                continue
            if last and "…" not in last:
                found |= {(method, shape(last)) for method in methods}
    return found


def routes_of(document):
    paths = document["paths"]
    return {(method.upper(), shape(path)) for path in paths for method in paths[path]}


def test_routes(server):
    served = routes_of(ok(server.http.get("/openapi.json")))
    under_an_app = {each for each in served if each[1].startswith("/apps/")}
    others = "\n".join(text_of(page) for page in PAGES if page != "docs/openenv.md")
    named = routes_in(others)
    assert named == served - under_an_app
    # "All of them are also under /apps/{app}", but for the metrics.
    moved = {(method, shape(f"/apps/{{}}{path}")) for method, path in named if path != "/metrics"}
    assert moved == under_an_app


def test_openenvs_routes(server):
    named = routes_in(text_of("docs/openenv.md")) | {("POST", "/mcp")}
    assert named == routes_of(ok(server.http.get("/openenv/math/openapi.json")))


def test_a_path_that_is_named_with_no_method_is_served(server):
    documents = (server.http.get(f"{prefix}/openapi.json") for prefix in ("", "/openenv/math"))
    known = {path for document in documents for _, path in routes_of(ok(document))}
    named = {span for span in SPANS if re.fullmatch(r"/[a-z_]+(/[a-z_]+)?/?", span)}
    unknown = [
        path
        for path in sorted(named - NOT_ROUTES)
        if not any(f"{each}/".startswith(f"{shape(path)}/") for each in known)
        and server.http.get(path).status_code == 404
    ]
    assert unknown == []

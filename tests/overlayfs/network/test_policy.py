"""How options and settings become a policy."""

import json
import random

import pytest

from overtrace import api
from overtrace.agents.catalog import AGENTS, choose_agent
from overtrace.ops.run.network_policy import network_policy
from overtrace.overlayfs.network.policy import Policy, host_rule
from overtrace.overlayfs.network.traffic import dns
from overtrace.store.errors import Usage
from overtrace.system.settings import Settings
from support.project import write


@pytest.fixture
def policy(tmp_path, home):
    def make(command=("true",), environ=None, settings=None, **choices):
        table = Settings(tmp_path / "config.toml", settings or {})
        agent = AGENTS.get(choose_agent(choices.get("agent"), command, AGENTS))
        return network_policy(choices, agent, table, command, tmp_path / "root", home, environ or {})

    return make


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (" Example.COM. ", "example.com"),
        ("*.example.com:8443", "*.example.com:8443"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("[2001:DB8:0::1]:22", "[2001:db8::1]:22"),
        ("2001:db8::1", "2001:db8::1"),
    ],
)
def test_a_host_has_one_spelling(text, rule):
    assert host_rule(text, "") == rule


@pytest.mark.parametrize(
    "choices",
    [
        *({"host_ports": [port]} for port in (0, 65536, -1, "", "http", "80:80", "٨٠", 1.5, True)),
        *(
            {"allow_hosts": [host]}
            for host in ("", "*", "a b", "https://a.test", "a.test/b", "a.*.test", "a..b")
        ),
        *(
            {"allow_hosts": [host]}
            for host in ("a.test:", "a.test:0", "1.2.3", "-a", "a\nb", "localhost", "::1")
        ),
        {"allow_hosts": ["a.test"], "host_net": True},
        {"allow_hosts": ["a.test"], "network": False},
        {"allow_hosts": ["a.test"], "sandbox": False},
    ],
    ids=str,
)
def test_bad_choices_are_refused_before_there_is_a_trace(choices, project):
    with pytest.raises(Usage):
        api.run(project.repo, ["true"], **choices)
    assert api.list_traces(project.repo)["traces"] == []


def test_a_wildcard_matches_subdomains_alone():
    policy = Policy("listed", ("*.a.test", "b.test:22"))
    names = ("x.a.test", "y.x.a.test", "a.test", "xa.test", "x.a.test.evil", "b.test")
    assert [name for name in names if policy.allows(name, 443)] == ["x.a.test", "y.x.a.test"]
    assert policy.allows("b.test", 22)


def test_a_limit_on_the_command_line_beats_host_net_in_the_settings(policy):
    assert policy(settings={"host_net": True}) is None
    assert policy(settings={"host_net": True}, allow_hosts=["a.test"]).egress == "listed"
    assert policy(settings={"host_net": True}, network=False).egress == "none"
    with pytest.raises(Usage):
        policy(settings={"host_net": True, "allow_hosts": ["a.test"]})


def test_only_addresses_that_the_user_configured_open_by_themselves(policy, home, tmp_path):
    def server(port):
        return {"mcpServers": {"tool": {"url": f"http://localhost:{port}/mcp"}}}

    settings = {
        "env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"},
        "allow": ["Bash(curl http://localhost:90)"],
    }
    projects = {
        str(tmp_path / "root"): {**server(3), "history": ["http://localhost:91"]},
        "/other": server(92),
    }
    write(home, {".claude/settings.json": "\ufeff" + json.dumps(settings)})
    write(home, {".claude.json": json.dumps({**server(2), "projects": projects})})
    write(home, {".npmrc": "registry=http://localhost:4/\r\n; registry=http://localhost:93\r\n"})
    write(tmp_path, {"root/.mcp.json": json.dumps(server(94))})
    environ = {"HTTPS_PROXY": "localhost:5", "DATABASE_URL": "http://localhost:95"}
    command = ["claude", "--print", "try url=http://localhost:96", "http://localhost:97"]
    assert sorted(port for _, port in policy(command, environ).named) == [1, 2, 3, 4, 5]
    listed = policy(command, environ, allow_hosts=["a.test"])
    assert listed.named == (("127.0.0.1", 1),) and listed.allows("api.anthropic.com")
    assert policy(command, environ, network=False).named == ()


def test_the_name_server_answers_any_bytes():
    generator = random.Random(1)
    query = bytes(12) + b"\1a\4test\0\0\1\0\1"
    assert dns.answer(query, {"a.test": "198.18.0.1"}.get).endswith(bytes([198, 18, 0, 1]))
    for _ in range(2000):
        changed = bytearray(query[: generator.randint(13, len(query))])
        changed[generator.randrange(12, len(changed))] = generator.randrange(256)
        assert dns.answer(bytes(changed), lambda _: None)[3] & 0xF == 3

"""Tools' settings reach the sandbox without logins, and still parse."""

import base64
import random
import tomllib
import uuid
from pathlib import Path

import pytest

from overtrace.overlayfs.sandbox.logins import without_logins


@pytest.mark.parametrize(
    "text",
    [
        "<settings><servers><server><id>a</id><password>hunter2</password></server></servers>kept</settings>",
        "<settings>\r\n<proxy><host>kept</host><password>\r\n<![CDATA[hunter2]]></password></proxy></settings>",
        '<c><packageSourceCredentials><add key="P" value="hunter2"/></packageSourceCredentials>kept</c>',
        'cache = "kept"\nregistry = { url = "https://m.example", token = "hunter2" }\n',
        "org.gradle.jvmargs=kept\nsigning.password=first\\\n  hunter2\nhttps.proxyPassword=hunter2\n",
        'token = """\nhunter2\n"""\nother = "kept"\n',
        "npmAuthToken: >-\n  hunter2\nnodeLinker: kept\n",
        'BUNDLE_GEMS__EXAMPLE__COM: "ada:hunter2"\nBUNDLE_JOBS: "kept"\n',
        '{"config": {"process-timeout": "kept", "token": "hunter2"}}',
        "export API_TOKEN=hunter2\nexport MODE=kept\n",
        "---\n:rubygems_api_key: hunter2\n:sources: kept\n",
        "# password: hunter2\n; old token hunter2\n# kept\n",
        '"//r.example/:_authToken" "hunter2"\ninit-author-name kept\n',
        "index-url = https://ada:a/hunter2@kept.example/simple\n",
        "proxy = ada:hunter2@kept.example:8080\n",
        "password =\n    hunter2\nusername = kept\n",
        "channels:\n  - https://conda.example/t/ab-hunter2-12/kept\n",
        "index-url = https://dl.cloudsmith.io/hunter2/kept/python/simple/\n",
        "org.gradle.jvmargs=-Dhttp.proxyPassword=hunter2 -Dkept=1\n",
        "mavenPass=hunter2\ngpr.key=hunter2\nnexusPwd=(hunter2\nmode=kept\n",
        'build --remote_header="Authorization: Bearer hunter2"\nbuild --kept\n',
        "<settings><sonar.login>hunter2</sonar.login>kept</settings>",
        '<c><add key="http_proxy.password" value="hunter2" /><add key="feed" value="kept" /></c>',
        "Host kept\n  ProxyCommand sshpass -p hunter2 ssh gate\n",
        "kept\n-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n-----END OPENSSH PRIVATE KEY-----\n",
    ],
)
def test_settings_of_every_format_lose_their_logins(text):
    cleaned = without_logins(text.encode(), Path("settings"))
    assert b"kept" in cleaned and b"hunter2" not in cleaned


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".npmrc", "registry=https://npm.example/{}/kept/\n"),
        ("pip.conf", "[global]\nextra-index-url =\n  https://a.example/kept/simple?sig={}\n"),
        ("pip.conf", "[global]\nindex-url = https://a.example/repository/kept/simple?sig={}\n"),
        (".npmrc", "registry=https://a.example/{}/artifactory/kept/\n"),
        ("config.toml", '[registries.a]\nindex = "sparse+https://a.example/{}/kept/"\n'),
        ("NuGet.Config", '<c><add key="a" value="https://a.example/F/kept/auth/{}/index.json" /></c>'),
        ("gradle.properties", "mirror=https\\://a.example/kept/{}\n"),
        ("config.json", '{{"repositories": [{{"url": "https://a.example/{}/kept"}}]}}'),
    ],
)
def test_a_token_in_any_registrys_address_goes(name, text):
    chance = random.Random(name)
    for _ in range(50):
        noise = chance.randbytes(16)
        for token in (noise.hex(), str(uuid.UUID(bytes=noise)), base64.urlsafe_b64encode(noise[1:]).decode()):
            cleaned = without_logins(text.format(token).encode(), Path(name)).decode()
            assert "kept" in cleaned and token not in cleaned


@pytest.mark.parametrize(
    "url",
    [
        "https://download.example/whl/nightly/cu121",
        "https://a.example/artifactory/api/pypi/pypi-remote-cache/simple",
        "https://a.example/api/v4/projects/41234567/packages/npm/",
        "https://a.example/MyCompany/_packaging/SharedLibraries%40Local/nuget/v3/index.json",
        "https://a.example/cran/__linux__/manylinux2014_x86_64/2026-01-15",
        "https://a.example/me/3f2504e0-4f89-41d3-9a0c-0305e82c3301/_packaging/8a1b2c3d4e5f@Release/npm/",
        "https://a.example/_packaging/3f2504e0-4f89-41d3-9a0c-0305e82c3301/pypi/simple/",
        "https://a.example/artifactory/api/npm/team4Npm2Virtual/",
        "https://a.example/repository/maven2ThirdPartyReleases/",
        "https://a.example/api/v4/projects/acme%2Fk8sOperatorsV2/packages/npm/",
        "https://example.pkg.dev/gen-lang-client-0123456789/python/simple/",
        "https://me-111122223333.d.codeartifact.example/npm/sharedPackagesV2/",
    ],
)
def test_an_ordinary_address_stays(url):
    assert without_logins(text := f"url = {url}\n".encode(), Path("settings")) == text


def test_a_variable_with_such_a_token_is_dropped(box):
    box.environ.update(PIP_INDEX_URL="https://a.example/x7Kq2mPz9LwB4/me/", GOPROXY="https://a.example/go")
    assert box.plan("true").dropped == ["PIP_INDEX_URL"]


def test_toml_keeps_its_shape():
    text = """alias.authors = "run --bin authors"
        [registry]
        global-credential-providers = [
            "hunter2",
        ]
        [env.MY_TOKEN]
        value = "hunter2"
        [[index]]
        scope = { password = "hunter2", url = "https://ada:hunter2@a.example", default = true }"""
    assert tomllib.loads(without_logins(text.encode(), Path("config.toml")).decode()) == {
        "alias": {"authors": "run --bin authors"},
        "registry": {},
        "env": {},
        "index": [{"scope": {"url": "https://a.example", "default": True}}],
    }


@pytest.mark.parametrize(
    ("name", "text", "left"),
    [
        ("init.gradle", 'maven {\n credentials(Header) {\n value = "hunter2"\n }\n}\n', "maven{}"),
        (".terraformrc", 'credentials "a" {\n token = "hunter2"\n}\ndir = "a"\n', 'dir="a"'),
        ("profiles.clj", '{:user {:url "a"\n :password "hunter2"}}\n', '{:user{:url"a"}}'),
        ("hex.config", '{api_key,\n<<"hunter2">>}.\n', ""),
        ("ivy.xml", '<a><host passwd="hunter2"/></a>', "<a><host/></a>"),
    ],
)
def test_brackets_stay_balanced(name, text, left):
    assert "".join(without_logins(text.encode(), Path(name)).decode().split()) == left


@pytest.mark.parametrize(
    ("file", "path"),
    [
        ("miniconda3/.condarc", "miniconda3/bin"),
        (".nvm/versions/node/v22/etc/npmrc", ".nvm/versions/node/v22/bin"),
        (".sdkman/candidates/maven/3/conf/settings.xml", ".sdkman/candidates/maven/3/bin"),
        ("envs/app/pip.conf", "envs/app/bin"),
    ],
)
def test_an_installations_own_settings_lose_their_logins(box, file, path):
    settings = box.write(file, "mirror = kept\ntoken = hunter2\n")
    box.write(f"{path}/../pyvenv.cfg")
    box.environ["PATH"] += f":{box.home / path}"
    assert box(["cat", settings]) == "mirror = kept"
    assert "hunter2" in box(["cat", settings], readable=[settings])


def test_stowed_settings_keep_their_logins_out_of_a_dotfiles_folder_that_shows(box):
    original = box.write("dotfiles/gradle/gradle.properties", "mirror=kept\nrepoPass=hunter2\n")
    (box.home / ".gradle").symlink_to(original.parent)
    box.write("dotfiles/LICENSE")
    box.environ["PATH"] += f":{box.write('dotfiles/bin/tool').parent}"
    assert box("cat ~/.gradle/gradle.properties; ! grep -rs hunter2 ~") == "mirror=kept"


def test_ssh_knows_its_hosts_and_has_no_key(box):
    config = box.write(".ssh/config", "Host auth\n  HostName git.example\n  IdentityFile ~/.ssh/work\n")
    box.write(".ssh/known_hosts", "git.example ssh-ed25519 AAAA\n")
    box.write(".ssh/work", "hunter2")
    said = box(f"ssh -F {config} -G auth; cat ~/.ssh/known_hosts; ! grep -rs hunter2 ~")
    assert "hostname git.example" in said and "ssh-ed25519 AAAA" in said

"""Where common tools keep their programs, settings and downloads. Paths start at the home folder."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

# People's files, removable disks, and the sockets of running services.
HIDDEN = ("/home", "/root", "/media", "/mnt", "/run")

TOOLCHAINS = (
    *(".asdf", ".bun/bin", ".bun/install/global", ".cargo/bin", ".cargo/env", ".deno/bin", ".dotnet/sdk"),
    *(".dotnet/tools", ".elan", ".fnm", ".ghcup", ".goenv", ".jenv", ".julia/juliaup", ".nix-profile"),
    *(".nodenv", ".nvm", ".opam", ".pixi/envs", ".pyenv", ".rbenv", ".rustup", ".rvm", ".rye/py", ".sdkman"),
    *(
        ".tool-versions",
        ".python-version",
        ".nvmrc",
        ".virtualenvs",
        ".volta",
        ".conda/envs",
        "go/bin",
        "sdk",
    ),
    *("anaconda3", "mambaforge", "micromamba", "miniconda3", "miniforge3", ".local/lib", ".local/pipx"),
    *(".local/share/claude", ".local/share/cursor-agent", ".local/share/fnm", ".local/share/gem/ruby"),
    *(".local/share/mise", ".local/share/pipx", ".local/share/uv/python", ".local/share/uv/tools"),
    *(".local/share/virtualenvs", ".gem/ruby"),
)

# Not an editor's whole folder: its swap, undo and history files hold pieces of whatever was edited.
SETTINGS = (
    *(
        ".config/git/attributes",
        ".config/git/ignore",
        ".config/husky",
        ".editorconfig",
        ".inputrc",
        ".terminfo",
        ".nanorc",
    ),
    *(".config/helix", ".config/nano", ".config/nvim", ".local/share/nvim/lazy", ".local/share/nvim/site"),
    *(".emacs", ".emacs.d/init.el", ".emacs.d/elpa", ".vimrc", ".vim/vimrc", ".vim/after", ".vim/autoload"),
    *(
        ".vim/bundle",
        ".vim/colors",
        ".vim/ftplugin",
        ".vim/pack",
        ".vim/plugged",
        ".vim/plugin",
        ".vim/syntax",
    ),
)

# These say which mirror to use, and so which cache entries match. They are copied without their logins.
PACKAGE_SETTINGS = (
    *(".cargo/config", ".cargo/config.toml", ".condarc", ".config/go/env", ".config/mise/config.toml"),
    *(".config/pip/pip.conf", ".config/uv/uv.toml", ".npmrc", ".pip/pip.conf", ".yarnrc", ".yarnrc.yml"),
)

CACHES = (
    *(".bun/install/cache", ".cache/ccache", ".cache/composer", ".cache/coursier", ".cache/deno"),
    *(".cache/go-build", ".cache/huggingface/hub", ".cache/ms-playwright", ".cache/node/corepack"),
    *(".cache/pip", ".cache/pnpm", ".cache/pre-commit", ".cache/pypoetry", ".cache/uv", ".cache/yarn"),
    *(".cargo/git", ".cargo/registry", ".gradle/caches", ".gradle/jdks", ".gradle/wrapper", ".ivy2/cache"),
    *(".local/share/pnpm/store", ".m2/repository", ".m2/wrapper", ".npm/_cacache", ".npm/_npx"),
    *(".nuget/packages", ".pub-cache/hosted", ".yarn/berry/cache", "go/pkg/mod"),
)

# Folders that are part of the home folder in all but place.
HOME_PARTS = {
    ".cache": "XDG_CACHE_HOME",
    ".config": "XDG_CONFIG_HOME",
    ".local/share": "XDG_DATA_HOME",
    ".local/state": "XDG_STATE_HOME",
    ".cargo": "CARGO_HOME",
    ".gradle": "GRADLE_USER_HOME",
}

# Files that a variable names, without which a tool or a secure connection would fail.
FILE_VARIABLES = (
    *("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "REQUESTS_CA_BUNDLE"),
    *("SSL_CERT_DIR", "SSL_CERT_FILE", "GOROOT", "JAVA_HOME", "CONDA_PREFIX", "VIRTUAL_ENV", "TERMINFO"),
)

_MOVED_BY = {
    ".asdf": "ASDF_DATA_DIR",
    ".cache/ccache": "CCACHE_DIR",
    ".cache/deno": "DENO_DIR",
    ".cache/go-build": "GOCACHE",
    ".cache/huggingface": "HF_HOME",
    ".cache/pip": "PIP_CACHE_DIR",
    ".cache/pypoetry": "POETRY_CACHE_DIR",
    ".cache/uv": "UV_CACHE_DIR",
    ".cache/yarn": "YARN_CACHE_FOLDER",
    ".npm": "npm_config_cache",
    ".nvm": "NVM_DIR",
    ".pyenv": "PYENV_ROOT",
    ".rustup": "RUSTUP_HOME",
    "go/pkg/mod": "GOMODCACHE",
    "go": "GOPATH",
    **HOME_PARTS,
}


def locate(paths: tuple[str, ...], home: Path, environ: Mapping[str, str]) -> Iterator[Path]:
    """Each path at its usual place, and wherever a variable has moved it to."""
    moves = [
        (start + "/", environ.get(name) or environ.get(name.upper(), "")) for start, name in _MOVED_BY.items()
    ]
    moves = [(start, target) for start, target in moves if target.startswith("/")]
    for path in paths:
        yield home / path
        for start, target in moves:
            if (path + "/").startswith(start):
                yield Path(target, path[len(start) :])

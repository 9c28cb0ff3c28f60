"""Where common tools keep their programs, settings and downloads. Paths start at the home folder."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

# People's files, removable disks, and the sockets of running services.
HIDDEN = ("/home", "/root", "/media", "/mnt", "/run")

# What a trace installs into one of these stays with the trace.
TOOLCHAINS = str.split("""
    .asdf .bun/bin .bun/install/global .cargo/bin .cargo/env .cargo/.crates.toml .cargo/.crates2.json
    .deno/bin .dotnet/sdk .dotnet/tools .elan .fnm .ghcup .goenv .jenv .jdks .julia/juliaup .nix-profile
    .nodenv .nvm .opam .pixi/envs .proto/tools .pyenv .rbenv .rubies .rustup .rvm .rye/py .sdkman
    .virtualenvs .volta .conda/envs .gem/ruby go/bin sdk perl5 R Android/Sdk anaconda3 mambaforge micromamba
    miniconda3 miniforge3 .local/lib .local/pipx .local/share/claude .local/share/cursor-agent
    .local/share/fnm .local/share/gem/ruby .local/share/hatch .local/share/mamba .local/share/mise
    .local/share/pdm .local/share/pipx .local/share/pypoetry .local/share/uv/python .local/share/uv/tools
    .local/share/virtualenvs
""")

# These hold an environment for each tool.
TOOL_ENVIRONMENTS = (".local/share/uv/tools", ".local/share/pipx/venvs", ".local/pipx/venvs")

# Shown as they are. Not an editor's whole folder: its swap, undo and history files quote what was edited.
SETTINGS = str.split("""
    .config/git/attributes .config/git/ignore .config/husky .config/ruff .editorconfig .inputrc .terminfo
    .nanorc .tool-versions .python-version .nvmrc .node-version .ruby-version .config/helix .config/nano
    .config/nvim .local/share/nvim/lazy .local/share/nvim/site .emacs .emacs.d/init.el .emacs.d/elpa .vimrc
    .vim/vimrc .vim/after .vim/autoload .vim/bundle .vim/colors .vim/ftplugin .vim/pack .vim/plugged
    .vim/plugin .vim/syntax .cmake/packages
""")

# Copied without their logins. Many say which mirror to use, and so which cache entries match. A trailing
# slash stands for the files in a folder.
TOOL_SETTINGS = str.split("""
    .cargo/config .cargo/config.toml .condarc .mambarc .conda/.condarc .conda/environments.txt
    .config/conda/.condarc .config/conda/condarc .pixi/config.toml .config/pixi/config.toml .config/go/env
    .config/mise/ .config/mise/conf.d/ .mise.toml .asdfrc .config/direnv/ .config/direnv/lib/ .direnvrc
    .config/pip/pip.conf .pip/pip.conf .pydistutils.cfg .config/uv/uv.toml .config/uv/.python-version
    .config/pypoetry/config.toml .config/pdm/config.toml .config/hatch/config.toml .npmrc .yarnrc
    .yarnrc.yml .config/pnpm/rc .config/pnpm/config.yaml .bunfig.toml .config/.bunfig.toml .m2/settings.xml
    .m2/toolchains.xml .mavenrc .gradle/gradle.properties .gradle/init.gradle .gradle/init.gradle.kts
    .gradle/init.d/ .sbt/repositories .ivy2/ivysettings.xml .lein/profiles.clj .clojure/deps.edn .gemrc
    .bundle/config .config/composer/config.json .composer/config.json .nuget/NuGet/NuGet.Config
    .hex/hex.config .cabal/config .stack/config.yaml .Rprofile .R/Makevars .julia/config/startup.jl .bazelrc
    .bazeliskrc .config/ccache/ccache.conf .ccache/ccache.conf .conan2/profiles/ .conan2/remotes.json
    .conan2/global.conf .terraformrc .config/rustfmt/rustfmt.toml .rustfmt.toml .clang-format .pylintrc
    .config/pylintrc .config/black .config/mypy/config .mypy.ini .shellcheckrc .ripgreprc .config/fd/ignore
    .gdbinit .config/gdb/gdbinit .ssh/config .ssh/config.d/ .ssh/conf.d/ .ssh/known_hosts
""")
# The same, where a toolchain or an environment keeps them in its own folder.
INSTALLATION_SETTINGS = (".condarc", "condarc", ".mambarc", "pip.conf", "etc/npmrc", "conf/settings.xml")

# Downloads, and records of which projects the user trusts. What a trace adds stays with it.
CACHES = str.split("""
    .bun/install/cache .cache/bazelisk .cache/ccache .cache/composer .cache/coursier .cache/Cypress
    .cache/deno .cache/go-build .cache/huggingface/hub .cache/ms-playwright .cache/node/corepack
    .cache/node-gyp .cache/pip .cache/pnpm .cache/pre-commit .cache/prek .cache/puppeteer .cache/pypoetry
    .cache/rattler .cache/uv .cache/yarn .cache/zig .cabal/packages .cabal/store .cargo/git .cargo/registry
    .conan2/p .conda/pkgs .gradle/caches .gradle/jdks .gradle/wrapper .hex/packages .ivy2/cache
    .julia/artifacts .julia/packages .julia/registries .local/share/pnpm/store .m2/repository .m2/wrapper
    .mix/archives .npm/_cacache .npm/_npx .nuget/packages .pub-cache/hosted .sbt/boot .yarn/berry/cache
    go/pkg/mod .local/share/direnv/allow .local/share/direnv/deny .local/state/mise/trusted-configs
""")

# Folders that are part of the home folder in all but place.
HOME_PARTS = {
    ".cache": "XDG_CACHE_HOME",
    ".config": "XDG_CONFIG_HOME",
    ".local/share": "XDG_DATA_HOME",
    ".local/state": "XDG_STATE_HOME",
    ".cargo": "CARGO_HOME",
    ".gradle": "GRADLE_USER_HOME",
}

# Variables that name the environment in use, which takes installs like a toolchain.
ENVIRONMENT_VARIABLES = ("CONDA_PREFIX", "VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "GEM_HOME")
# Variables that name files or lists of folders, without which a tool or a secure connection would fail.
FILE_VARIABLES = str.split("""
    CURL_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS PIP_CERT REQUESTS_CA_BUNDLE SSL_CERT_DIR SSL_CERT_FILE
    GOROOT JAVA_HOME ANDROID_HOME ANDROID_SDK_ROOT TERMINFO LD_LIBRARY_PATH LIBRARY_PATH CPATH
    C_INCLUDE_PATH CPLUS_INCLUDE_PATH PKG_CONFIG_PATH CMAKE_TOOLCHAIN_FILE GEM_PATH PERL5LIB R_LIBS_USER
    NODE_PATH PLAYWRIGHT_BROWSERS_PATH
""")
# Variables that name a file like those in TOOL_SETTINGS.
SETTINGS_VARIABLES = str.split("""
    CONDARC MAMBARC GOENV NPM_CONFIG_USERCONFIG npm_config_userconfig PIP_CONFIG_FILE UV_CONFIG_FILE
    MISE_GLOBAL_CONFIG_FILE BUNDLE_USER_CONFIG RIPGREP_CONFIG_PATH TF_CLI_CONFIG_FILE
""")

_MOVED_BY = {
    ".asdf": "ASDF_DATA_DIR",
    ".bun": "BUN_INSTALL",
    ".cache/ccache": "CCACHE_DIR",
    ".cache/deno": "DENO_DIR",
    ".cache/go-build": "GOCACHE",
    ".cache/huggingface": "HF_HOME",
    ".cache/node/corepack": "COREPACK_HOME",
    ".cache/pip": "PIP_CACHE_DIR",
    ".cache/pre-commit": "PRE_COMMIT_HOME",
    ".cache/pypoetry": "POETRY_CACHE_DIR",
    ".cache/uv": "UV_CACHE_DIR",
    ".cache/yarn": "YARN_CACHE_FOLDER",
    ".conda/pkgs": "CONDA_PKGS_DIRS",
    ".local/share/mise": "MISE_DATA_DIR",
    ".local/share/pnpm": "PNPM_HOME",
    ".npm": "npm_config_cache",
    ".nvm": "NVM_DIR",
    ".pyenv": "PYENV_ROOT",
    ".rustup": "RUSTUP_HOME",
    ".sdkman": "SDKMAN_DIR",
    ".virtualenvs": "WORKON_HOME",
    ".volta": "VOLTA_HOME",
    "go/pkg/mod": "GOMODCACHE",
    "go": "GOPATH",
    "micromamba": "MAMBA_ROOT_PREFIX",
    **HOME_PARTS,
}


def locate(paths: Sequence[str], home: Path, environ: Mapping[str, str]) -> Iterator[Path]:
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


def named_by(variables: Sequence[str], environ: Mapping[str, str]) -> Iterator[Path]:
    """The absolute paths in these variables."""
    values = (value for name in variables for value in environ.get(name, "").split(":"))
    return (Path(value) for value in values if value.startswith("/"))

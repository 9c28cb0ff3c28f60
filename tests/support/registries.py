"""Static package registries on loopback, with the packages `one` and `two`. Each holds its name."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from support.project import write

NAMES = ("one", "two")


@contextmanager
def serving(folder):
    """Yields the address. Below it are /pypi, /npm, /cargo, /go, /conda, and Debian's /maven."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        for name in NAMES:
            for registry in (_pypi, _npm, _cargo, _go):
                write(folder, registry(url, name))
        write(folder, _conda())
        (folder / "maven").symlink_to("/usr/share/maven-repo")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield url
        finally:
            server.shutdown()


class _Handler(SimpleHTTPRequestHandler):
    def guess_type(self, path):
        return (
            "application/json"
            if path.endswith(tuple(f"/npm/{n}" for n in NAMES))
            else super().guess_type(path)
        )

    def log_message(self, *_):
        pass


def _zip(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def _tar(files, kind="gz"):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=f"w:{kind}") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def _pypi(url, name):
    info, file = f"{name}-1.0.dist-info", f"{name}-1.0-py3-none-any.whl"
    files = {
        f"{name}.py": f"value = '{name}'\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    wheel = _zip({**files, f"{info}/RECORD": "".join(f"{each},,\n" for each in [*files, f"{info}/RECORD"])})
    link = f'<!DOCTYPE html><a href="{file}#sha256={hashlib.sha256(wheel).hexdigest()}">{file}</a>'
    return {f"pypi/{name}/{file}": wheel, f"pypi/{name}/index.html": link}


def _npm(url, name):
    manifest = {"name": name, "version": "1.0.0"}
    data = _tar(
        {"package/package.json": json.dumps(manifest), "package/index.js": f"module.exports='{name}'"}
    )
    dist = {
        "tarball": f"{url}/npm/{name}-1.0.0.tgz",
        "shasum": hashlib.sha1(data).hexdigest(),
        "integrity": "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode(),
    }
    listing = {
        "name": name,
        "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": {**manifest, "dist": dist}},
        "time": {"1.0.0": "2020-01-01T00:00:00.000Z"},
    }
    return {f"npm/{name}": json.dumps(listing), f"npm/{name}-1.0.0.tgz": data}


def _cargo(url, name):
    crate = _tar(
        {
            f"{name}-1.0.0/Cargo.toml": f'[package]\nname = "{name}"\nversion = "1.0.0"\n',
            f"{name}-1.0.0/src/lib.rs": f'pub const VALUE: &str = "{name}";\n',
        }
    )
    entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "yanked": False}
    return {
        "cargo/config.json": json.dumps({"dl": f"{url}/cargo/files"}),
        f"cargo/3/{name[0]}/{name}": json.dumps({**entry, "cksum": hashlib.sha256(crate).hexdigest()}),
        f"cargo/files/{name}/1.0.0/download": crate,
    }


def _go(url, name):
    module = f"example.test/{name}"
    files = {"go.mod": f"module {module}\n", "value.go": f'package {name}\n\nconst Value = "{name}"\n'}
    return {
        f"go/{module}/@v/list": "v1.0.0\n",
        f"go/{module}/@v/v1.0.0.info": '{"Version": "v1.0.0"}',
        f"go/{module}/@v/v1.0.0.mod": files["go.mod"],
        f"go/{module}/@v/v1.0.0.zip": _zip({f"{module}@v1.0.0/{each}": text for each, text in files.items()}),
    }


def _conda():
    files, packages = {}, {}
    for name in NAMES:
        index = {"name": name, "version": "1.0", "build": "0", "build_number": 0, "depends": []}
        index |= {"noarch": "generic", "subdir": "noarch"}
        content = {
            "info/index.json": json.dumps(index),
            "info/files": f"share/{name}\n",
            f"share/{name}": name,
        }
        data = files[f"conda/noarch/{name}-1.0-0.tar.bz2"] = _tar(content, "bz2")
        packages[f"{name}-1.0-0.tar.bz2"] = {
            **index,
            "sha256": hashlib.sha256(data).hexdigest(),
            "size": len(data),
        }
    return {**files, "conda/noarch/repodata.json": json.dumps({"packages": packages})}

"""The unpacker against a model of the OCI rules, and against layers that try to leave."""

import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuhealth.containers.store import BadLayer
from tests.containers.store.rig import merged, stack, tree
from tests.support.images import OPAQUE, WHITEOUT, directory, hardlink, layer, symlink

PATHS = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map("/".join)
KINDS = st.sampled_from(["file", "directory", "symlink", "hardlink", "whiteout", "opaque"])
LAYERS = st.lists(st.lists(st.tuples(PATHS, KINDS), min_size=1, max_size=5), min_size=2, max_size=4)
EXAMPLES = int(os.environ.get("STORE_EXAMPLES", "60"))


def parents(path):
    return [path[:end] for end, character in enumerate(path) if character == "/"]


class Model:
    """Applies each entry to one tree, as `tar -x` would, after the layer's whiteouts."""

    def __init__(self):
        self.tree, self.tars = {}, []

    def _remove(self, path, itself=True):
        self.tree = {k: v for k, v in self.tree.items() if path not in parents(k) + [k] * itself}

    def _locate(self, path):
        """Makes the parents. Each symlink leads to a top-level name of its own."""
        *folders, name = path.split("/")
        reached = ""
        for folder in folders:
            reached += folder
            if str(self.tree.get(reached)).startswith("->"):
                reached = self.tree[reached].removeprefix("-> /")
            if not isinstance(self.tree.get(reached), int):
                self.tree[reached] = 0o755
            reached += "/"
        return reached + name

    def add(self, wishes):
        chosen = {}
        for path, kind in wishes:  # As real builders do: each path once, and nothing inside a file.
            pairs = [((path, kind), other) for other in chosen.items()]
            pairs += [(b, a) for a, b in pairs]
            if path not in chosen and not any(
                a[0] in parents(b[0]) and a[1] != "directory" for a, b in pairs
            ):
                chosen[path] = kind
        files = {k: v for k, v in self.tree.items() if str(v).startswith("text") and k[0] in "ab"}
        entries = []
        for path, kind in sorted(chosen.items()):
            unique, place = f"{len(self.tars)}-{len(entries)}", self._locate(path)
            if kind in ("directory", "opaque"):
                self._remove(place, itself=False) if kind == "opaque" else None
                self.tree[place] = 0o750
                entries += [(path, directory(0o750)), (path, OPAQUE)][: 1 + (kind == "opaque")]
                continue
            self._remove(place)
            targets = [x for x in files if x[0] != path[0] and not any(p[0] == x[0] for p in chosen)]
            if kind == "whiteout":
                entries.append((path, WHITEOUT))
            elif kind == "symlink":
                self.tree[place] = f"-> /t{unique}"
                entries.append((path, symlink(f"/t{unique}")))
            elif kind == "hardlink" and targets:
                self.tree[place] = files[targets[0]]
                entries.append((path, hardlink(targets[0])))
            else:
                self.tree[place] = f"text {unique}"
                entries.append((path, self.tree[place]))
        self.tars.append(layer(entries))


def model_of(layers):
    model = Model()
    for wishes in layers:
        model.add(wishes)
    return model


@settings(max_examples=EXAMPLES)
@given(LAYERS)
def test_the_flattened_tree_follows_the_model(layers):
    model = model_of(layers)
    with tempfile.TemporaryDirectory() as folder:
        assert merged(stack(folder, model.tars), Path(folder, "merged")) == model.tree


@pytest.mark.vendor
@settings(max_examples=EXAMPLES // 3)
@given(LAYERS)
def test_the_mounted_tree_follows_the_model(layers):
    model = model_of(layers)
    with tempfile.TemporaryDirectory() as folder:
        lower = ":".join(reversed(stack(folder, model.tars)))
        script = f"mkdir m && mount -t overlay -o userxattr,lowerdir={lower} none m && cp -a m copy"
        subprocess.run(["unshare", "-Urm", "sh", "-c", script], cwd=folder, check=True)
        assert tree(Path(folder, "copy")) == model.tree


WAYS_OUT = st.sampled_from(["OUTSIDE", "OUTSIDE/secret", "../../outside", "..", "a", "b", "a/secret", "/"])
NAMES = st.sampled_from(["a", "b", "a/b", "a/secret", "b/secret", "a/b/secret", "a/outside/secret", "b/a"])
TRIES = st.tuples(NAMES | st.just("OUTSIDE/secret"), KINDS | st.just("symlink"), WAYS_OUT)


@settings(max_examples=EXAMPLES * 2)
@given(st.lists(st.lists(TRIES, min_size=1, max_size=4), min_size=1, max_size=3))
def test_no_entry_reaches_outside_its_layer(layers):
    with tempfile.TemporaryDirectory() as folder:
        outside, inside = Path(folder, "outside"), Path(folder, "inside")
        outside.mkdir()
        inside.mkdir()
        (outside / "secret").write_text("secret")

        def entry(name, kind, target):
            target = target.replace("OUTSIDE", str(outside))
            made = {"file": "changed", "directory": directory(0o777), "whiteout": WHITEOUT, "opaque": OPAQUE}
            made |= {"symlink": symlink(target), "hardlink": hardlink(target)}
            return name.replace("OUTSIDE", str(outside)), made[kind]

        def state():
            return [(x.stat().st_ctime_ns, x.stat().st_nlink) for x in (outside, outside / "secret")]

        before = state()
        with suppress(BadLayer):
            merged(stack(inside, [layer([entry(*x) for x in tries]) for tries in layers]), inside / "merged")
        assert (state(), tree(outside)) == (before, {"secret": "secret"})
        assert sorted(os.listdir(folder)) == ["inside", "outside"]
        assert "secret" not in tree(inside).values()

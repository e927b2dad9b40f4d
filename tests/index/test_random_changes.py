"""Whatever happens to a folder, and wherever a sync is killed, the next one gives what a fresh index holds.

PORAG_SYNC_STEPS=1000 runs the long form.
"""

import multiprocessing
import os
import random
import shutil
from collections import Counter
from contextlib import suppress

from porag_integrations.index.paths import identity_of
from tests.index import sync_process
from tests.index.helpers import open_index, write_files

STEPS = int(os.environ.get("PORAG_SYNC_STEPS", "40"))
FOLDERS = ["", "", "a/", "a/b/", "c/", "drafts/"]
NAMES = ["one.md", "two.md", "three.txt", "four.csv", "one.md~", "prod.env", "five.jsonl"]
EXCLUDED = {"exclude": "drafts/"}


class Folder:
    """The root is reached through a link, so that it can be renamed, and also replaced by a copy."""

    def __init__(self, home, chance):
        self._home, self._chance, self._count = home, chance, 0
        self.real = write_files(home / "docs", {"stays.md": "A note."})
        self.link = self._new_path()
        self.link.symlink_to(self.real)

    def _new_path(self):
        self._count += 1
        return self._home / f"place{self._count}"

    def _any_name(self):
        return self._chance.choice(FOLDERS) + self._chance.choice(NAMES)

    def _any_file(self):
        files = sorted(file for file in self.real.rglob("*.*") if file.name != "stays.md")
        return self._chance.choice(files) if files else write_files(self.real, {"one.md": "note"}) / "one.md"

    def _text(self):
        notes = [
            f"# Part\n\nA note on w{self._chance.randrange(9)}.\n" for _ in range(self._chance.randint(1, 3))
        ]
        secret, hidden = "token = " + "a1B2" * 8, "A note.<!-- Unseen. -->"
        return self._chance.choice(["".join(notes)] * 6 + ["", "\0\1\2", secret, hidden])

    def write(self):
        write_files(self.real, {self._any_name(): self._text()})

    def edit(self):
        self._any_file().write_text(self._text())

    def move_file(self):
        (target := self.real / self._any_name()).parent.mkdir(parents=True, exist_ok=True)
        self._any_file().replace(target)

    def delete_file(self):
        self._any_file().unlink()

    def move_folder(self):
        old, new = self._chance.sample(["a", "a/b", "c", "drafts"], 2)
        with suppress(OSError):  # It is not there, or the other one is.
            (self.real / old).rename(self.real / new)

    def delete_folder(self):
        shutil.rmtree(self.real / self._chance.choice(["a", "a/b", "c"]), ignore_errors=True)

    def ignore(self):
        (self.real / ".gitignore").write_text(self._chance.choice(["", "", "c/", "*.txt"]))

    def change_files(self):
        changes = [self.write] * 4 + [self.edit, self.move_file] * 2
        changes += [self.delete_file, self.move_folder, self.delete_folder, self.ignore]
        for change in self._chance.choices(changes, k=self._chance.randint(1, 3)):
            change()

    def rename_root(self):
        if identity_of(str(self.real)):  # Not every file system can tell.
            self.real, self.link = self.real.rename(self._new_path()), self._new_path()
            self.link.symlink_to(self.real)

    def repoint_link(self):
        self.real = shutil.copytree(self.real, self._new_path())
        self.link.unlink()
        self.link.symlink_to(self.real)

    def vanish(self):
        """Gives the path to sync meanwhile, and the way back."""
        away = self.real.rename(self._new_path())
        if leaves_folder := self._chance.random() < 0.7:
            self.real.mkdir()
        return self.link if leaves_folder else self.real, lambda: away.replace(self.real)


class Syncer:
    def __init__(self, folder):
        self._folder, self._context = folder, multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([sync_process.__name__])
        self.num_kills = 0
        self._start()

    def _start(self):
        self._pipe, theirs = self._context.Pipe()
        self.process = self._context.Process(target=sync_process.serve, args=(self._folder, theirs))
        self.process.start()
        theirs.close()

    def sync(self, root, options=None, last_call=None):
        self._pipe.send((root, options or {}, last_call))
        try:
            return self._pipe.recv()
        except EOFError:
            self.process.join()
            assert last_call and self.process.exitcode == -9
            self.num_kills += 1
            self._start()

    def problems(self):
        self._pipe.send(None)
        return self._pipe.recv()


def test_after_every_sync_the_index_holds_what_a_fresh_one_would(tmp_path):
    chance, counts = random.Random(0), Counter()
    folder, syncer = Folder(tmp_path, chance), Syncer(tmp_path / "kb")
    try:
        syncer.sync(folder.link, EXCLUDED)
        for step in range(STEPS):
            event = chance.choices(["change_files", "rename_root", "repoint_link", "vanish"], [7, 1, 1, 1])[0]
            counts[event] += 1
            folder.change_files()
            if event in ("rename_root", "repoint_link"):
                getattr(folder, event)()
            if chance.random() < 0.3:
                syncer.sync(folder.link, last_call=chance.randint(1, 350))
                folder.change_files()
            if event == "vanish":
                root, come_back = folder.vanish()
                before, after, is_missing = syncer.sync(root)
                assert after[:2] == before[:2] and (is_missing or not before[0]), step
                come_back()
            _, held, is_missing = syncer.sync(folder.link)
            with open_index() as fresh:
                fresh.add(folder.link, **EXCLUDED)
                assert held == sync_process.contents(fresh) and not is_missing, step
        assert syncer.problems() == []
    finally:
        syncer.process.kill()
    assert syncer.num_kills >= STEPS // 20
    print(f"{STEPS} steps, {syncer.num_kills} kills: {dict(counts)}")

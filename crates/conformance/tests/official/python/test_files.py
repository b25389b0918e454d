import random
import unittest

from harness import IS_1_4, IS_1_7, IS_V2, Scenario, output, since_1_5
from modal import exception

if IS_1_4:
    from modal.file_io import FileWatchEventType
else:
    from modal.types import FileWatchEventType

KEEP_CREATING = "while sleep 0.05; do mktemp -p /watched/below; done"


class Files(Scenario):
    def setUp(self):
        super().setUp()
        self.sandbox = self.create()
        self.files = self.sandbox.filesystem

    def test_text_is_written_with_its_parents(self):
        self.files.write_text("héllo\n", "/a/b/note")
        self.assertEqual(output(self.sandbox, "cat /a/b/note"), "héllo\n")
        self.files.write_text("", "/a/b/note")
        self.assertEqual(self.files.read_text("/a/b/note"), "")

    def test_local_files_go_there_and_back(self):
        data = random.Random(2).randbytes(3_000_000)
        local = self.directory({"in": data})
        self.files.copy_from_local(local / "in", "/data")
        self.files.copy_to_local("/data", local / "out")
        self.assertTrue((local / "out").read_bytes() == data)

    def test_list_and_stat(self):
        output(self.sandbox, "mkdir -p /d/c; printf 123 > /d/a; chmod 640 /d/a; ln -s a /d/b")
        listed = [(entry.path, entry.type.value) for entry in self.files.list_files("/d")]
        self.assertEqual(listed, [("/d/a", "file"), ("/d/b", "symlink"), ("/d/c", "directory")])
        found = self.files.stat("/d/a")
        self.assertEqual((found.size, found.permissions, found.owner), (3, "0640", "root"))
        self.assertEqual(self.files.stat("/d/b").symlink_target, "a")

    def test_make_and_remove_directories(self):
        self.files.make_directory("/d/e/f")
        self.files.remove("/d/e/f")
        self.assertEqual(output(self.sandbox, "find /d"), "/d\n/d/e\n")
        self.files.remove("/d", recursive=True)
        self.assertNotIn("d", [entry.name for entry in self.files.list_files("/")])

    def test_errors_have_their_types(self):
        files = self.files
        files.write_text("x", "/d/file")
        for kind, act in [
            ("NotFound", lambda: files.read_bytes("/absent")),
            ("NotFound", lambda: files.make_directory("/x/y", create_parents=False)),
            ("IsADirectory", lambda: files.read_bytes("/d")),
            ("IsADirectory", lambda: files.write_bytes(bytes(2_000_000), "/d")),
            ("NotADirectory", lambda: files.list_files("/d/file")),
            ("NotADirectory", lambda: files.write_text("x", "/d/file/below")),
            ("PathAlreadyExists", lambda: files.make_directory("/d/file")),
            ("DirectoryNotEmpty", lambda: files.remove("/d")),
        ]:
            error = getattr(exception, f"SandboxFilesystem{kind}Error")
            with self.subTest(kind), self.assertRaises(error):
                act()

    @since_1_5
    def test_watch(self):
        self.files.make_directory("/watched/below")
        self.sandbox.exec("sh", "-c", KEEP_CREATING)
        create = FileWatchEventType.Create
        events = self.files.watch("/watched", filter=[create], recursive=True, timeout=60)
        event = next(events)
        events.close()
        self.assertEqual(event.type, create)
        self.assertRegex(event.paths[0], "^/watched/below/tmp")


@unittest.skipIf(IS_1_7 or IS_V2, "only Python before 1.7 has file handles, and only on V1")
class FileHandles(Scenario):
    def test_write_seek_and_read(self):
        sandbox = self.create(workdir="/tmp")
        with sandbox.open("note", "w+") as file:
            file.write("one\ntwo\nthree")
            file.flush()
            self.assertEqual(output(sandbox, "cat /tmp/note"), "one\ntwo\nthree")
            file.seek(0)
            self.assertEqual((file.readline(), file.read(2)), ("one\n", "tw"))
            file.seek(-2, 1)
            file.write("TWO")
            self.assertEqual(file.readlines(), ["\n", "three"])
            file.seek(-9, 2)
            self.assertEqual((file.read(), file.read()), ("TWO\nthree", ""))

    def test_modes(self):
        sandbox = self.create()
        data = random.Random(3).randbytes(3_000_000)
        for mode, written in [("xb", b"dropped"), ("wb", data), ("ab", b"end"), ("r+b", b"go")]:
            with sandbox.open("/data", mode) as file:
                file.write(written)
        with sandbox.open("/data", "rb") as file:
            self.assertTrue(file.read() == b"go" + data[2:] + b"end")

    def test_errors_have_their_types(self):
        sandbox = self.create()
        for error, act in [
            (FileNotFoundError, lambda: sandbox.open("/absent")),
            (FileExistsError, lambda: sandbox.open("/etc/passwd", "x")),
            (IsADirectoryError, lambda: sandbox.open("/etc", "w")),
            (NotADirectoryError, lambda: sandbox.open("/etc/passwd/below")),
            (FileNotFoundError, lambda: sandbox.ls("/absent")),
            (NotADirectoryError, lambda: sandbox.ls("/etc/passwd")),
            (FileNotFoundError, lambda: sandbox.mkdir("/x/y")),
            (FileExistsError, lambda: sandbox.mkdir("/etc")),
            (FileNotFoundError, lambda: sandbox.rm("/absent")),
        ]:
            with self.subTest(error), self.assertRaises(error):
                act()

    def test_directories(self):
        sandbox = self.create()
        sandbox.mkdir("/d/e/f", parents=True)
        sandbox.mkdir("/d/g")
        self.assertEqual(sandbox.ls("/d"), ["e", "g"])
        sandbox.rm("/d/e", recursive=True)
        self.assertEqual(sandbox.ls("/d"), ["g"])

    def test_watch(self):
        sandbox = self.create()
        sandbox.mkdir("/watched/below", parents=True)
        sandbox.exec("sh", "-c", KEEP_CREATING)
        create = FileWatchEventType.Create
        events = sandbox.watch("/watched", filter=[create], recursive=True, timeout=60)
        event = next(events)
        events.close()
        self.assertRegex(event.paths[0], "^/watched/below/tmp")

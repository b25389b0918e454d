import modal
from harness import IS_1_4, Scenario, base, output, run, since_1_5, unique
from modal import exception


class Snapshots(Scenario):
    def test_a_filesystem_snapshot_outlives_its_sandbox(self):
        sandbox = self.create()
        output(sandbox, "echo before > /note; rm /etc/passwd")
        image = sandbox.snapshot_filesystem(**({} if IS_1_4 else {"ttl": None}))
        output(sandbox, "echo after > /note")
        sandbox.terminate(wait=True)
        restored = self.create(image=modal.Image.from_id(image.object_id))
        self.assertEqual(run(restored, "cat /note; test -e /etc/passwd"), (1, "before\n", ""))

    def test_a_directory_snapshot_is_mounted_elsewhere(self):
        source, target = self.create(), self.create()
        output(source, "mkdir /project; echo saved > /project/note")
        image = source.snapshot_directory("/project")
        target.mount_image("/mnt/project", image)
        self.assertEqual(output(target, "cd /mnt/project; cat note; touch added"), "saved\n")
        target.unmount_image("/mnt/project")
        target.mount_image("/mnt/project", image)
        self.assertEqual(output(target, "ls /mnt/project"), "note\n")

    @since_1_5
    def test_an_exit_snapshot_holds_the_last_files(self):
        options = {"enable_exit_snapshot": True}
        sandbox = self.create("sh", "-c", "echo last > /note", experimental_options=options)
        image = sandbox._experimental_get_exit_snapshot(timeout=60)
        self.assertEqual(output(self.create("sleep", "600", image=image), "cat /note"), "last\n")


@since_1_5
class Sidecars(Scenario):
    def setUp(self):
        super().setUp()
        self.image = base().build(self.app)

    def test_it_has_its_own_files_and_variables(self):
        sandbox = self.create()
        secret = modal.Secret.from_dict({"A": "secret", "B": "secret"})
        sidecar = sandbox._experimental_sidecars.create(
            "sleep", "600", name="db", image=self.image, secrets=[secret], env={"B": "env"}
        )
        sidecar.filesystem.write_text("mine", "/note")
        self.assertEqual(output(sidecar, "echo $A $B; cat /note"), "secret env\nmine")
        self.assertEqual(run(sandbox, "test -e /note")[0], 1)

    def test_its_life(self):
        sidecars = self.create()._experimental_sidecars
        sidecar = sidecars.create("sleep", "600", name="db", image=self.image)
        self.assertEqual(sidecars.get(name="db").object_id, sidecar.object_id)
        with self.assertRaises(exception.AlreadyExistsError):
            sidecars.create("true", name="db", image=self.image)
        self.assertIsNone(sidecar.poll())
        self.assertEqual(sidecar.terminate(wait=True), 137)
        self.assertEqual(sidecars.list(), [])
        self.assertEqual([found.name for found in sidecars.list(include_terminated=True)], ["db"])
        with self.assertRaises(exception.NotFoundError):
            sidecars.get(name="db")
        again = sidecars.create("sh", "-c", "exit 5", name="db", image=self.image)
        again.wait()
        self.assertEqual(again.poll(), 5)

    def test_it_mounts_a_volume(self):
        volumes = {"/v": modal.Volume.from_name(unique("volume"), create_if_missing=True)}
        self.create("sh", "-c", "echo kept > /v/note", volumes=volumes).wait()
        sidecars = self.create()._experimental_sidecars
        sidecar = sidecars.create("sleep", "600", name="db", image=self.image, volumes=volumes)
        self.assertEqual(output(sidecar, "cat /v/note"), "kept\n")

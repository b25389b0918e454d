import io

from apps import building
from apps import containers as app
from harness import Scenario, containers, modal, unique


class Containers(Scenario):
    app = app.app

    def test_it_has_its_image_secrets_files_and_workdir(self):
        expected = (["image", "first", "last"], "/srv/work", True, False)
        self.assertEqual(app.inside.remote(app.surroundings), expected)
        self.assertEqual([it["gpu"] for it in containers("inside")], ["A100:1"])

    def test_it_has_the_callers_sdk_and_none_of_its_other_packages(self):
        import watchfiles

        found = app.inside.remote(app.importable, "grpclib", "cbor2", watchfiles.__name__)
        self.assertEqual(found, (modal.__version__, ["grpclib", "cbor2"]))

    def test_a_volume_is_committed_and_reloaded(self):
        name, other = unique("file"), unique("file")
        app.inside.remote(app.write, name, "from inside")
        self.assertEqual(b"".join(app.volume.read_file(name)), b"from inside")
        with app.volume.batch_upload(force=True) as upload:
            upload.put_file(io.BytesIO(b"from outside"), name)
        # A later commit must not bring the older content back.
        app.inside.remote(app.write, other, "")
        self.assertEqual(app.inside.remote(app.read, name), "from outside")

    def test_it_can_use_a_sandbox(self):
        self.assertEqual(app.inside.remote(app.use_a_sandbox), "nested\n")

    def test_a_blocked_network_still_carries_blobs(self):
        payload = b"x" * (3 << 20)
        self.assertEqual(app.offline.remote(bytes, payload), payload)

    def test_only_an_open_network_reaches_a_tunnel(self):
        sandbox = modal.Sandbox.create(app=app.app, unencrypted_ports=[8000])
        self.addCleanup(sandbox.terminate)
        address = sandbox.tunnels()[8000].tcp_socket
        self.assertTrue(app.inside.remote(app.reaches, address))
        self.assertFalse(app.offline.remote(app.reaches, address))

    def test_a_restricted_function_cannot_use_modal(self):
        self.assertIn("restrict_modal_access", app.restricted.remote())


class Serialized(Scenario):
    def test_a_closure_runs(self):
        own, offset = modal.App(), 10

        @own.function(serialized=True)
        def add(number):
            return number + offset

        with own.run():
            self.assertEqual(add.remote(1), 11)


class RunFunction(Scenario):
    def test_its_files_become_a_layer_without_its_source_or_secrets(self):
        with building.app.run():
            weights, token = building.weights.remote()
            sandbox = modal.Sandbox.create(app=building.app, image=building.image)
            paths = ["/weights", "/root/apps/building.py", "/pkg", "/run/modal.sock"]
            self.assertEqual(sandbox.exec("ls", "-d", *paths).stdout.read(), "/weights\n")
        self.assertEqual((weights[:8], token), ("small t ", None))
        with building.app.run():
            self.assertEqual(building.weights.remote()[0], weights, "the layer is built once")

    def test_its_exception_fails_the_build(self):
        image = modal.Image.debian_slim().run_function(building.refuse)
        with self.assertRaisesRegex(modal.exception.Error, "no such model"):
            image.build(modal.App.lookup(unique("app"), create_if_missing=True))

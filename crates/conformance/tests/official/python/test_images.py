import contextlib
import io
import random
import sys
import zipfile

import modal
from harness import (
    BASE,
    IS_1_4,
    Scenario,
    base,
    output,
    requests,
    run,
    since_1_5,
    since_1_7,
    unique,
)
from modal import exception


def wheel(name, source):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        info = f"{name}-1.0.dist-info"
        files.writestr(f"{name}.py", source)
        files.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        files.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        files.writestr(f"{info}/RECORD", "")
    return {f"{name}-1.0-py3-none-any.whl": archive.getvalue()}


class Images(Scenario):
    def printed(self, image, script):
        return output(self.create(image=image), script)

    def test_steps_run_layer_on_layer(self):
        image = (
            modal.Image.debian_slim()
            .env({"WHO": "it's me"})
            .workdir("/my work")
            .run_commands('echo "$WHO" > note', "touch gone")
            .run_commands("rm gone")
        )
        printed = self.printed(image, 'echo "$PWD: $WHO"; ls; cat note')
        self.assertEqual(printed, "/my work: it's me\nnote\nit's me\n")

    def test_entrypoint_and_cmd(self):
        image = base().entrypoint(["echo", "entry"]).cmd(["default"])
        self.assertEqual(self.create(image=image).stdout.read(), "entry default\n")
        self.assertEqual(self.create("given", image=image).stdout.read(), "entry given\n")

    def test_apt_install_runs_the_images_apt(self):
        # A recorder takes apt's place, since the real one would need a mirror.
        local = self.directory({"apt-get": '#!/bin/sh\necho "$@" >> /asked\n'})
        (local / "apt-get").chmod(0o755)
        image = base().add_local_dir(local, "/usr/local/sbin", copy=True).apt_install("jq")
        self.assertEqual(self.printed(image, "cat /asked"), "update\ninstall -y jq\n")

    def test_pip_installs_a_wheel(self):
        image = (
            modal.Image.debian_slim()
            .run_commands("python -m venv /venv")
            .env({"PATH": "/venv/bin:$PATH"})
            .add_local_dir(self.directory(wheel("answer", "print(42)")), "/wheels", copy=True)
            .pip_install("answer", find_links="/wheels", extra_options="--no-index")
        )
        self.assertEqual(self.printed(image, "python -m answer"), "42\n")

    def test_add_python(self):
        version = "{}.{}".format(*sys.version_info)
        image = modal.Image.from_registry(BASE, add_python=version)
        self.assertEqual(self.printed(image, "python -c 'print(6 * 7)'"), "42\n")

    def test_local_files_are_mounted_or_copied(self):
        local = self.directory({"a": "A", "sub/b": "B", "skipped.log": "no", "tool": "echo ran"})
        (local / "tool").chmod(0o755)
        for copy in (False, True):
            image = (
                base()
                .add_local_dir(local, "/src", copy=copy, ignore=["*.log"])
                .add_local_file(local / "a", "/etc/one", copy=copy)
            )
            printed = self.printed(image, "cd /src; ls; cat a sub/b /etc/one; ./tool")
            self.assertEqual(printed, "a\nsub\ntool\nABAran\n")

    def test_a_large_file_travels_as_a_blob_once(self):
        data = random.Random(4).randbytes(5_000_000)
        local = self.directory({"big": data})
        for path in ("/first", "/second"):
            sandbox = self.create(image=base().add_local_file(local / "big", path))
            self.assertTrue(sandbox.filesystem.read_bytes(path) == data)
        self.assertEqual(len(requests("BlobCreate")), 1)

    def test_a_dockerfile_with_its_context(self):
        dockerfile = f"FROM {BASE}\nARG WHO=nobody\nWORKDIR /app\nCOPY . .\nRUN echo $WHO > who\n"
        local = self.directory(
            {"Dockerfile": dockerfile, ".dockerignore": "*.key\n", "kept": "", "private.key": ""}
        )
        image = modal.Image.from_dockerfile(
            local / "Dockerfile", context_dir=local, build_args={"WHO": "me"}
        )
        self.assertEqual(self.printed(image, "ls kept *.key; cat who"), "kept\nme\n")

    def test_context_files(self):
        local = self.directory({"note": "inline"})
        files = {"/note": str(local / "note")}
        image = base().dockerfile_commands(
            "COPY /note /copied", context_files=files, context_dir=local
        )
        self.assertEqual(self.printed(image, "cat /copied"), "inline")

    def test_scratch_holds_only_what_is_copied(self):
        image = modal.Image.from_scratch().add_local_dir(self.directory({"a": ""}), "/", copy=True)
        sandbox = self.create()
        sandbox.mount_image("/mounted", image.build(self.app))
        self.assertEqual(output(sandbox, "ls /mounted"), "a\n")

    def test_a_build_secret_stays_in_its_layer(self):
        secret = modal.Secret.from_dict({"TOKEN": "hush"})
        image = (
            base()
            .run_commands('echo "1:$TOKEN" > /seen', secrets=[secret])
            .run_commands('echo "2:$TOKEN" >> /seen')
        )
        self.assertEqual(self.printed(image, 'cat /seen; echo "3:$TOKEN"'), "1:hush\n2:\n3:\n")

    def test_builds_are_cached_unless_forced(self):
        def stamp(**options):
            image = base().run_commands("cat /proc/sys/kernel/random/uuid > /stamp", **options)
            return self.printed(image, "cat /stamp")

        first = stamp()
        self.assertEqual(stamp(), first)
        self.assertNotEqual(stamp(force_build=True), first)

    def test_a_failed_build_raises(self):
        with self.assertRaises(exception.RemoteError if IS_1_4 else exception.ImageBuildError):
            base().run_commands("echo broken; exit 9").build(self.app)

    def test_build_logs_are_streamed(self):
        with contextlib.redirect_stdout(io.StringIO()) as shown, modal.enable_output():
            base().run_commands("echo $((6 * 7))nd line").build(self.app)
        self.assertIn("42nd line", shown.getvalue())

    @since_1_5
    def test_by_id_and_by_published_name(self):
        image = base().run_commands("echo built > /note").build(self.app)
        name, other = unique("image"), self.environment()
        image.publish(f"{name}:v1")
        for found in (modal.Image.from_id(image.object_id), modal.Image.from_name(f"{name}:v1")):
            self.assertEqual(self.printed(found, "cat /note"), "built\n")
        for absent in (
            modal.Image.from_name(name),
            modal.Image.from_name(f"{name}:v1", environment_name=other),
        ):
            with self.assertRaises(exception.NotFoundError):
                self.create(image=absent)

    @since_1_7
    def test_a_deleted_image_is_gone(self):
        image = base().run_commands(f"echo {unique('doomed')}").build(self.app)
        modal.Image.objects.delete(image.object_id)
        with self.assertRaises(exception.NotFoundError):
            self.create(image=modal.Image.from_id(image.object_id))

    def test_private_registries_take_their_secrets(self):
        aws = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"]
        for source, keys in [
            (modal.Image.from_registry, ["REGISTRY_USERNAME", "REGISTRY_PASSWORD"]),
            (modal.Image.from_aws_ecr, aws),
            (modal.Image.from_gcp_artifact_registry, ["SERVICE_ACCOUNT_JSON"]),
        ]:
            with self.subTest(keys):
                secret = modal.Secret.from_dict(dict.fromkeys(keys, "{}"))
                sandbox = self.create(image=source("registry.example/team/app:1", secret))
                self.assertEqual(run(sandbox, f"printenv {keys[0]}"), (1, "", ""))

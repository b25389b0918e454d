import os
import subprocess

from apps import deployed
from harness import HERE, Scenario, modal, run_cli, unique


class JavaScript(Scenario):
    def test_js_calls_what_python_deployed(self):
        name = unique("deployed")
        deployed.app.deploy(name=name)
        self.addCleanup(run_cli, "app", "stop", "--yes", name)
        queue = modal.Queue.from_name(name, create_if_missing=True)
        queue.put("from Python")

        command = ["node", "--test-reporter=tap", HERE.parent / "js/functions.mjs"]
        env = {**os.environ, "APP_NAME": name, "QUEUE_NAME": name}
        options = {"cwd": os.environ["JS_SDK_DIRECTORY"], "capture_output": True, "text": True}
        report = subprocess.run(command, env=env, **options)
        self.assertEqual(report.returncode, 0, report.stdout + report.stderr)
        self.assertEqual(queue.get_many(2), [{"from": "JS"}, 1.5])

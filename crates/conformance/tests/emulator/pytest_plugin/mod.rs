//! The pytest plugin, on the small projects in this directory.
//!
//! It is installed as the wheel would install it. The suite `install` tries the wheel itself.

use std::{env, fs, path::PathBuf, process::Stdio};

use modal_fake_server::{Commands, FakeModal};
use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    assert_holds, guide, in_repository,
    manual::blocks,
    other_languages::tool,
    program::{self, SERVER, server, text_of},
};

const MANUAL: &str = include_str!("../../../../../docs/pytest.md");
/// Stands for a real account. Were the SDK to use it, it would find a closed port on this machine.
const PROFILE: &str = "[work]\nserver_url = 'http://127.0.0.1:1'\nenvironment = 'production'\n\
                       token_id = 'ak-work'\ntoken_secret = 'as-work'\n";

/// A user's home, with the directory `project` in it.
struct User(TempDir);

impl User {
    fn new() -> Self {
        let user = Self(tempfile::tempdir().unwrap());
        let manifest = fs::read_to_string(in_repository("crates/modal-fake-server/pyproject.toml"));
        let manifest: toml::Table = manifest.unwrap().parse().unwrap();
        let entry_points = toml::to_string(&manifest["project"]["entry-points"]).unwrap();
        let metadata = "packages/modal_fake_server-0.dist-info";
        user.write(&format!("{metadata}/entry_points.txt"), &entry_points.replace('"', ""));
        user.write(&format!("{metadata}/METADATA"), "Name: modal-fake-server\nVersion: 0\n");
        let source = manifest["tool"]["maturin"]["python-source"].as_str().unwrap();
        let package =
            in_repository(&format!("crates/modal-fake-server/{source}/modal_fake_server"));
        std::os::unix::fs::symlink(package, user.path("packages/modal_fake_server")).unwrap();
        user.write(".modal.toml", PROFILE);
        user.write("project/pytest.ini", "");
        user
    }

    fn with_project(name: &str) -> Self {
        let user = Self::new();
        let source = in_repository("crates/conformance/tests/emulator/pytest_plugin").join(name);
        for file in fs::read_dir(source).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), user.path("project").join(file.file_name())).unwrap();
        }
        user
    }

    /// The project that the manual's examples make up.
    fn with_examples() -> Self {
        let user = Self::new();
        let examples = MANUAL.split("```python\n").skip(1).filter_map(|it| it.split("```").next());
        user.write("project/test_examples.py", &examples.collect::<String>());
        let settings = MANUAL.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
        fs::remove_file(user.path("project/pytest.ini")).unwrap();
        user.write("project/pyproject.toml", settings);
        user.write("project/fake.toml", "[[secrets]]\nname = 'seeded'\nvalues = { A = 'b' }\n");
        user
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).with_file_name("")).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn prepare<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let programs = program::path(SERVER).with_file_name("");
        (command.env_clear().current_dir(self.path("project")))
            .env("PATH", format!("{}:{}", programs.display(), env::var("PATH").unwrap()))
            .env("PYTHONPATH", format!("{}:.", self.path("packages").display()))
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .env("HOME", self.0.path())
            .env("MODAL_PROFILE", "work")
    }

    fn pytest(&self, args: &[&str]) -> Command {
        let mut pytest = Command::new(tool("pytest/bin/pytest"));
        self.prepare(pytest.args(args));
        pytest
    }
}

#[tokio::test]
#[ignore = "needs Python"]
async fn recipe_for_pytest_starts_each_test_clean() {
    let report = text_of(&mut User::with_project("passing").pytest(&[])).await;
    assert_holds(&report, "modal: all tests run on modal-fake-server");
    assert_holds(&report, "20 passed");
}

#[tokio::test]
#[ignore = "needs Python"]
async fn recipe_for_pytest_blames_each_leak_and_explains_a_failure() {
    let user = User::with_project("failing");
    let output = user.pytest(&["-rN"]).stdin(Stdio::null()).output().await.unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert_holds(&report, "2 failed, 3 passed, 3 errors");
    let leaks = report
        .lines()
        .filter_map(|line| Some((line.split_once(" left running: ")?.0, line.rsplit_once(' ')?.1)));
    assert_eq!(
        leaks.collect::<Vec<_>>(),
        [
            ("the fixture `careless`", "of-fixture"),
            ("the test", "past-teardown"),
            ("the fixture `forgetful`", "of-module"),
            // The failures come after the errors.
            ("the test", "of-test"),
            ("the test", "linger"),
        ]
    );
    let sections = report.split_once("_ test_fails _").unwrap().1;
    let sections = sections.split_once("fake_modal: commands").unwrap().1;
    for part in [
        "$ echo later command\n    stdout| later command\n",
        "in the App ended. It was terminated.",
        "exit 3'\n    stderr| 42\n    exited with code 3\n",
        "broken.explode| about to explode",
        r#"1 x {"kind": "delay", "method": "SandboxCreate*", "ms": 1}"#,
    ] {
        assert_holds(sections, part);
    }
    assert!(!sections.contains("earlier") && !sections.contains("hang"), "{sections}");

    let output = user.pytest(&["interrupted.py"]).stdin(Stdio::null()).output().await.unwrap();
    assert_eq!(output.status.code(), Some(2), "{output:?}");
}

#[tokio::test]
#[ignore = "needs Python"]
async fn recipe_for_pytest_is_ready_before_a_conftest_is_imported() {
    assert_holds(&text_of(&mut User::with_project("indirect").pytest(&[])).await, "1 passed");
}

#[tokio::test]
#[ignore = "needs Python"]
async fn recipe_for_pytest_sees_each_way_to_ask_for_the_fixture() {
    let user = User::new();
    let cases = in_repository("crates/conformance/tests/emulator/pytest_plugin/ways_to_ask.py");
    user.write("project/test_ways.py", &fs::read_to_string(cases).unwrap());
    assert_holds(&text_of(&mut user.pytest(&["-p", "pytester"])).await, "21 passed");
}

/// The project is a copy of the recipe that the first release had.
#[tokio::test]
#[ignore = "needs Python"]
async fn recipe_for_pytest_of_the_first_release_works_beside_the_plugin() {
    let report = text_of(&mut User::with_project("released").pytest(&[])).await;
    assert_holds(&report, "3 passed");
    assert_holds(&report, "modal-fake-server-0");
    assert!(!report.contains("all tests run on"), "{report}");
}

#[tokio::test]
#[ignore = "needs Python"]
async fn recipe_for_pytest_survives_a_reset() {
    let user = User::with_examples();
    let test = in_repository("crates/conformance/tests/emulator/pytest_plugin/reset.py");
    user.write("project/reset.py", &fs::read_to_string(test).unwrap());
    assert_holds(&text_of(&mut user.pytest(&["reset.py"])).await, "2 passed");
}

#[tokio::test]
#[ignore = "needs Python"]
async fn recipe_for_pytest_leaves_other_projects_alone() {
    let user = User::with_project("uninvolved");
    assert_holds(&text_of(&mut user.pytest(&["test_without.py"])).await, "2 passed");
    assert_holds(&text_of(&mut user.pytest(&["test_own_fixture.py"])).await, "1 passed");
}

#[tokio::test]
#[ignore = "needs Python"]
async fn recipe_for_pytest_cuts_off_a_connection_that_came_first() {
    let other = FakeModal::builder().commands(Commands::ScriptedOnly).start().await.unwrap();
    let user = User::with_project("late");
    let mut pytest = user.pytest(&["-p", "company_plugin"]);
    pytest.envs(other.vars()).env_remove("MODAL_FAKE_ADMIN_URL").env_remove("MODAL_PROFILE");
    assert_holds(&text_of(&mut pytest).await, "1 passed");
    assert_eq!(other.calls("Volume*").len(), 1);
}

#[tokio::test]
#[ignore = "needs Python"]
async fn recipe_for_pytest_runs_the_manuals_examples_under_xdist() {
    let user = User::with_examples();
    let example = |word| blocks("python").into_iter().find(|it| it.contains(word)).unwrap();
    user.write("project/nightly.py", example("modal.Cron"));
    user.write("project/test_nightly.py", example("fake_modal.deploy"));
    assert_holds(&text_of(&mut user.pytest(&["-n", "2"])).await, "5 passed");
}

#[tokio::test]
#[ignore = "needs Python"]
async fn recipe_for_pytest_follows_the_guide_to_an_app() {
    let (user, mut sh) = (User::new(), Command::new("sh"));
    let programs = [program::path(SERVER).with_file_name(""), tool("pytest/bin")];
    let system = env::var("PATH").unwrap();
    let path = env::join_paths(programs.into_iter().chain(env::split_paths(&system))).unwrap();
    user.prepare(&mut sh).env("PATH", path);
    guide::follow(&guide::steps("app.md", "1.", "On Modal"), &mut sh).await;
}

#[tokio::test]
#[ignore = "needs Python"]
async fn recipe_for_pytest_uses_the_fake_that_it_runs_under() {
    let (user, mut run) = (User::with_examples(), server());
    let example = blocks("sh")[0].strip_prefix("modal-fake-server ").unwrap();
    run.args(example.strip_suffix(" -- pytest\n").unwrap().split(' '));
    run.args(["--chaos", "1", "--"]).arg(tool("pytest/bin/pytest"));
    let report = text_of(user.prepare(&mut run)).await;
    assert_holds(&report, "4 passed");
    assert_holds(&report, "1 x {");
}

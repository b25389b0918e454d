//! The program, and what it leaves behind.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use futures_util::{StreamExt, stream};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::{
    isolation::files_stay_in_their_sandbox,
    wire::{Wire, eventually, http},
};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_modal-fake-server");
const NOBODY: u32 = 65_534;

pub struct Server {
    pub process: Child,
    pub vars: BTreeMap<String, String>,
    /// Its `TMPDIR`.
    home: TempDir,
}

impl Server {
    pub async fn start(as_ordinary_user: bool) -> Self {
        let home =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir().unwrap();
        fs::set_permissions(home.path(), Permissions::from_mode(0o777)).unwrap();
        let copy = home.path().join("server");
        let mut command = Command::new(PROGRAM);
        if as_ordinary_user && rustix::process::geteuid().is_root() {
            // By another process, since a fork elsewhere would keep our own open copy busy.
            assert!(
                Command::new("install").arg(PROGRAM).arg(&copy).status().await.unwrap().success()
            );
            command = Command::new(copy);
            command.uid(NOBODY).gid(NOBODY);
        }
        Self::serve(command, home).await
    }

    pub async fn serve(mut command: Command, home: TempDir) -> Self {
        let file = home.path().join("vars");
        command
            .arg("serve")
            .arg("--env-file")
            .arg(&file)
            .env("TMPDIR", home.path())
            .current_dir("/");
        let process =
            command.stdout(std::process::Stdio::null()).kill_on_drop(true).spawn().unwrap();
        eventually(async || file.exists()).await;
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
        let text = fs::read_to_string(file).unwrap();
        let vars = text
            .lines()
            .map(|line| line.split_once('=').unwrap())
            .map(|it| (it.0.into(), it.1.into()))
            .collect();
        Self { process, vars, home }
    }

    pub fn store(&self) -> &Path {
        Path::new(&self.vars["MODAL_FAKE_CA_FILE"]).parent().unwrap()
    }

    /// Files in its store, descriptors, mounts and descendants.
    fn holdings(&self) -> [usize; 4] {
        let proc = format!("/proc/{}", self.process.id().unwrap());
        let mounts = fs::read_to_string(format!("{proc}/mounts")).unwrap().lines().count();
        let count = |path: &Path| fs::read_dir(path).unwrap().count();
        [
            count(self.store()),
            count(format!("{proc}/fd").as_ref()),
            mounts,
            descendants(self.process.id().unwrap()).len(),
        ]
    }
}

pub fn descendants(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    let children = lists.split_whitespace().map(|child| child.parse().unwrap());
    children.flat_map(|child| [child].into_iter().chain(descendants(child))).collect()
}

pub fn is_alive(pid: &u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status"))
        .is_ok_and(|status| !status.contains("(zombie)"))
}

#[tokio::test]
async fn it_isolates_sandboxes_for_an_ordinary_user() {
    let mut server = Server::start(true).await;
    let wire = Wire::connect(&server.vars).await;
    files_stay_in_their_sandbox(&wire).await;
    let unpack = "touch theirs && tar -c --owner=1234 theirs | tar -x -C /tmp && ls /tmp";
    assert_eq!(wire.sandbox().await.sh(unpack).await, "theirs\n");
    server.process.kill().await.unwrap();
    eventually(async || !server.store().exists()).await;
}

#[tokio::test]
async fn an_ordinary_user_can_run_commands_where_usr_has_a_mount_below_it() {
    let script = r#"mount -t tmpfs none /usr/local/bin && touch /usr/local/bin/hidden &&
        exec unshare --map-user=1 --map-group=1 "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script, "sh", PROGRAM]);
    let mut server = Server::serve(command, tempfile::tempdir().unwrap()).await;
    let wire = Wire::connect(&server.vars).await;
    files_stay_in_their_sandbox(&wire).await;
    wire.sandbox().await.sh("test ! -e /usr/local/bin/hidden && touch /usr/local/bin/own").await;
    server.process.kill().await.unwrap();
    eventually(async || !server.store().exists()).await;
}

#[tokio::test]
async fn nothing_outlives_a_killed_server() {
    let mut server = Server::start(false).await;
    let sandbox = Wire::connect(&server.vars).await.sandbox().await;
    sandbox.sh("trap '' TERM HUP; setsid sleep 1000 >/dev/null 2>&1 &").await;
    sandbox.exec(&["sleep", "1000"]).await;
    // The helper, a supervisor, pid 1 and two more. The helper's other jobs may take a moment to go.
    let mut processes = Vec::new();
    eventually(async || {
        processes = descendants(server.process.id().unwrap());
        processes.iter().filter(|pid| is_alive(pid)).count() == 5
    })
    .await;

    server.process.kill().await.unwrap();
    eventually(async || !processes.iter().any(is_alive) && !server.store().exists()).await;
    assert!(server.home.path().exists());
}

async fn gives_back_what_sandboxes_held(count: usize) {
    let server = Server::start(false).await;
    let wire = Wire::connect(&server.vars).await;
    let live = async |_| {
        let sandbox = wire.sandbox().await;
        assert_eq!(sandbox.sh("head -c 70000 /dev/zero | tee /tmp/file").await.len(), 70_000);
        sandbox.terminate().await;
    };
    live(0).await;
    let after_one = server.holdings();
    stream::iter(0..count).for_each_concurrent(8, live).await;
    eventually(async || server.holdings().iter().zip(after_one).all(|(now, then)| *now <= then))
        .await;
    let (_, sandboxes) =
        http("GET", &format!("{}/sandboxes", server.vars["MODAL_FAKE_ADMIN_URL"]), "").await;
    assert_eq!(sandboxes.matches(r#""running":false"#).count(), count + 1);
}

#[tokio::test]
async fn a_hundred_sandboxes_leave_nothing_behind() {
    gives_back_what_sandboxes_held(100).await;
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test endurance`"]
async fn endurance_ten_thousand_sandboxes_leave_nothing_behind() {
    gives_back_what_sandboxes_held(10_000).await;
}

#[tokio::test]
async fn run_gives_the_variables_and_returns_the_status() {
    let script = r#"test -z "$MODAL_PROFILE" && test -f "$MODAL_FAKE_CA_FILE" && echo "$MODAL_SERVER_URL $MODAL_ENVIRONMENT"; exit 7"#;
    let mut command = Command::new(PROGRAM);
    command
        .args(["run", "--", "sh", "-c", script])
        .env("MODAL_PROFILE", "real")
        .env("MODAL_ENVIRONMENT", "prod");
    let output = command.output().await.unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(printed.starts_with("http://127.0.0.1:") && printed.ends_with(" main\n"), "{printed}");
    assert_eq!(output.status.code(), Some(7));
}

#[tokio::test]
async fn serve_has_a_shell_forget_the_real_account() {
    let (mut command, directory) = (Command::new(PROGRAM), tempfile::tempdir().unwrap());
    command
        .arg("serve")
        .env_clear()
        .env("MODAL_ACCESS_TOKEN", "real")
        .env("TMPDIR", directory.path());
    let printed = directory.path().join("printed");
    let _server =
        command.stdout(fs::File::create(&printed).unwrap()).kill_on_drop(true).spawn().unwrap();
    let text = || fs::read_to_string(&printed).unwrap();
    eventually(async || text().ends_with("\nunset MODAL_ACCESS_TOKEN\n")).await;
    assert!(text().starts_with("export "));
}

#[tokio::test]
async fn bad_options_name_their_cause() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    for (options, cause) in [
        (["--port", &port], "choose another port"),
        (["--fault", r#"{"kind":"hang","method":"Nothing*"}"#], "matches no method"),
        (["--fault", r#"{"kind":"delay","method":"*","msec":1}"#], "unknown field `msec`"),
        (["--env-file", "/nonexistent/vars"], "cannot write /nonexistent/vars"),
    ] {
        let output = Command::new(PROGRAM)
            .arg("run")
            .args(options)
            .args(["--", "true"])
            .output()
            .await
            .unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && complaint.contains(cause), "{complaint}");
    }
}

#[tokio::test]
#[ignore = "needs Debian's package tools"]
async fn needs_apt_an_ordinary_user_can_install_a_package() {
    let server = Server::start(true).await;
    let wire = Wire::connect(&server.vars).await;
    let script = "set -e; mkdir -p /p/DEBIAN /p/usr/share; echo installed > /p/usr/share/mark
        printf 'Package: mark\\nVersion: 1\\nArchitecture: all\\n' > /p/DEBIAN/control
        { dpkg-deb --build /p /mark.deb; apt-get install /mark.deb; } >&2
        cat /usr/share/mark; apt-config shell user APT::Sandbox::User";
    let output = wire.sandbox().await.sh(&format!("({script}) 2>/log || cat /log")).await;
    assert_eq!(output, "installed\nuser='root'\n");
}

#[tokio::test]
async fn the_config_file_has_an_active_profile_for_the_server() {
    let server = Server::start(false).await;
    let path = &server.vars["MODAL_CONFIG_PATH"];
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
    let text = fs::read_to_string(path).unwrap();
    let profile = &text.parse::<toml::Table>().unwrap()["default"];
    assert_eq!(profile["active"].as_bool(), Some(true));
    for key in ["server_url", "token_id", "token_secret"] {
        let variable = &server.vars[&format!("MODAL_{}", key.to_uppercase())];
        assert_eq!(profile[key].as_str(), Some(&**variable));
    }
}

#[tokio::test]
async fn a_setting_that_has_no_effect_is_announced_once() {
    let (home, mut command) = (tempfile::tempdir().unwrap(), Command::new(PROGRAM));
    let stderr = home.path().join("stderr");
    command.stderr(fs::File::create(&stderr).unwrap());
    let server = Server::serve(command, home).await;
    let wire = Wire::connect(&server.vars).await;
    let notices = || fs::read_to_string(&stderr).unwrap().matches("not enforced").count();
    wire.sandbox().await;
    assert_eq!(notices(), 0);
    for _ in 0..2 {
        wire.sandbox_with(|it| it.resources.get_or_insert_default().memory_mb_max = 512).await;
    }
    assert_eq!(notices(), 1);
}

//! Repeats tests without root. A test takes part by having `any_user` in its path.
//!
//! It then runs with no rights in the checkout, so it must not start the crate's program.

use std::{
    env,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    process::Command,
};

/// What the machine allows the user.
#[derive(Clone, Copy, PartialEq)]
pub enum Machine {
    /// No subordinate ids and no `/dev/net/tun`, as in a locked-down container.
    Bare,
    /// Both, as on a desktop.
    Desktop,
}

/// Every change is to a mount namespace of the test's own. The user is `nobody`.
const BECOME_NOBODY: &str = r#"
    set -e
    mount -t tmpfs none /dev/net 2>/dev/null || test ! -e /dev/net
    for ids in subuid subgid; do
        test ! -e /etc/$ids || mount --bind "$HOME/ids" /etc/$ids
    done
    if [ -s "$HOME/ids" ]; then mknod -m 666 /dev/net/tun c 10 200; fi
    exec 3<"$0"
    exec setpriv --reuid 65534 --regid 65534 --clear-groups /proc/self/fd/3 "$@"
"#;

/// Runs this binary's tests that `arguments` select, as an ordinary user.
pub fn repeat(machine: Machine, arguments: &[&str]) {
    let home = tempfile::tempdir().unwrap();
    fs::set_permissions(home.path(), Permissions::from_mode(0o777)).unwrap();
    let program = env::current_exe().unwrap();
    let mut command = Command::new(&program);
    if rustix::process::geteuid().is_root() {
        let ids = if machine == Machine::Desktop { "nobody:3000000:65536\n" } else { "" };
        fs::write(home.path().join("ids"), ids).unwrap();
        let ids = fs::File::open(home.path().join("ids")).unwrap();
        ids.set_permissions(Permissions::from_mode(0o644)).unwrap();
        // With a new time, the host would seem to have changed, and its stand-in be made again.
        ids.set_modified(std::time::UNIX_EPOCH).unwrap();
        command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", BECOME_NOBODY]).arg(program);
    }
    command.args(arguments).env("HOME", home.path()).current_dir(home.path());
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success() && !stdout.contains("ok. 0 passed"), "{stdout}{stderr}");
}

#[test]
fn marked_tests_pass_on_a_bare_machine() {
    repeat(Machine::Bare, &["any_user"]);
}

#[test]
#[ignore = "needs newuidmap"]
fn needs_uidmap_marked_tests_pass_on_a_desktop() {
    repeat(Machine::Desktop, &["any_user"]);
}

//! Gives the helper, and so every container, as many users as this machine allows.

use std::{
    fs,
    io::{self, Write},
    process::{Child, Command, Stdio},
};

use rustix::{process, thread::UnshareFlags};

use super::{accounts::Accounts, sys, while_doing};
use crate::executor::protocol::Privileges;

/// Maps root to the user, and the ids from 1 to a subordinate range. The two programs are
/// set-user-id, which works only outside the new namespace, so this shell is started before it.
const MAP_IDS: &str = "read _ && newgidmap $PPID 0 $4 1 1 $5 $6 && newuidmap $PPID 0 $1 1 1 $2 $3";

/// Moves this process into a mount namespace of its own, in which it is root.
pub fn become_root() -> io::Result<Privileges> {
    let is_root = sys::unshare(UnshareFlags::NEWNS).is_ok();
    if !is_root {
        enter_user_namespace()?;
    }
    let has_other_users = id_count("uid_map")? > 1 && id_count("gid_map")? > 1;
    if !has_other_users {
        sys::ignore_changes_of_user().map_err(while_doing("installing a seccomp filter"))?;
    }
    Ok(Privileges { is_root, has_other_users })
}

fn enter_user_namespace() -> io::Result<()> {
    let (user, group) = (process::geteuid().as_raw(), process::getegid().as_raw());
    let mapper = start_mapper(user, group);
    sys::unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
    if let Some(mut mapper) = mapper {
        // The maps show whether it worked.
        let _ = mapper.stdin.take().map(|mut input| input.write_all(b"\n"));
        mapper.wait()?;
    }
    if id_count("uid_map")? == 0 {
        fs::write("/proc/self/uid_map", format!("0 {user} 1"))?;
    }
    if id_count("gid_map")? == 0 {
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/gid_map", format!("0 {group} 1"))?;
    }
    Ok(())
}

fn start_mapper(user: u32, group: u32) -> Option<Child> {
    let owners = [Accounts::users().name_of(user), user.to_string()];
    let range_in = |path| subordinate_range(&fs::read_to_string(path).ok()?, &owners);
    let (users, groups) = (range_in("/etc/subuid")?, range_in("/etc/subgid")?);
    let numbers = [user, users.0, users.1, group, groups.0, groups.1].map(|id| id.to_string());
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", MAP_IDS, "sh"]).args(numbers).stdin(Stdio::piped()).spawn().ok()
}

/// The first id and the length of the owner's longest range, from lines of `owner:first:length`.
fn subordinate_range(table: &str, owners: &[String]) -> Option<(u32, u32)> {
    let range = |line: &str| {
        let (owner, range) = line.trim().split_once(':')?;
        let (first, length) = range.split_once(':').filter(|_| owners.contains(&owner.into()))?;
        Some((first.parse().ok()?, length.parse().ok()?))
    };
    table.lines().filter_map(range).max_by_key(|(_, length)| *length)
}

/// How many ids this process's `uid_map` or `gid_map` holds.
fn id_count(map: &str) -> io::Result<u64> {
    let ranges = fs::read_to_string(format!("/proc/self/{map}"))?;
    Ok(ranges.lines().filter_map(|line| line.split_whitespace().nth(2)?.parse::<u64>().ok()).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_range_under_the_users_name_or_number_is_taken() {
        let owners = ["ci".into(), "1000".into()];
        let table = "# note\nci:100000:10\ncid:200000:99999\n\n1000:300000:65536\r\nci:x:70000\n";
        assert_eq!(subordinate_range(table, &owners), Some((300_000, 65_536)));
        assert_eq!(subordinate_range("cid:200000:65536\n", &owners), None);
    }
}

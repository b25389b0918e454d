//! Takes what is particular to this machine out of the stand-in's copy of `/etc`.

use std::{
    fs::{self, Permissions},
    io,
    ops::Range,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use walkdir::WalkDir;

/// A larger file in `/etc` holds data and not settings.
const MAX_SETTINGS_BYTES: u64 = 1 << 20;
/// The ids of people. Dockerfiles expect them to be free.
const PERSONAL_IDS: Range<u32> = 1000..65_534;
/// The ids that both the host's services and Dockerfiles take first, from the top.
const CONTESTED_IDS: Range<u32> = 900..1000;
/// How far down a service with one of those moves. Its name stays, since dpkg relies on it.
const CONTESTED_SHIFT: u32 = 300;

/// Leaves only the system's accounts, each with no password.
pub(super) fn write_accounts(etc: &Path) -> io::Result<()> {
    let of_host = |name: &str| fs::read_to_string(Path::new("/etc").join(name));
    let users = system_accounts(&of_host("passwd")?);
    let names = users.lines().filter_map(|line| line.split(':').next());
    let locked: String = names.map(|name| format!("{name}:*:20000:0:99999:7:::\n")).collect();
    let groups = system_accounts(&of_host("group")?);
    let files = [
        ("passwd", &*users),
        ("shadow", &locked),
        ("group", &groups),
        ("subuid", ""),
        ("subgid", ""),
    ];
    for (name, content) in files {
        // The copy may be a link, which would lead to the host's own file.
        let _ = fs::remove_file(etc.join(name));
        fs::write(etc.join(name), content)?;
        fs::set_permissions(etc.join(name), Permissions::from_mode(0o644))?;
    }
    Ok(())
}

/// Takes the lines of `passwd` or `group`. Groups lose their members.
fn system_accounts(table: &str) -> String {
    let moved = |id: &str| match id.parse() {
        Ok(id) if CONTESTED_IDS.contains(&id) => (id - CONTESTED_SHIFT).to_string(),
        _ => id.into(),
    };
    let line = |line: &str| match line.split(':').collect::<Vec<_>>()[..] {
        [_, _, id, ..] if id.parse().is_ok_and(|id| PERSONAL_IDS.contains(&id)) => None,
        [name, _, id, _members] => Some(format!("{name}:x:{}:\n", moved(id))),
        [name, _, id, group, ref rest @ ..] => {
            Some(format!("{name}:x:{}:{}:{}\n", moved(id), moved(group), rest.join(":")))
        }
        _ => None,
    };
    table.lines().filter_map(line).collect()
}

/// Takes the user and the password out of each URL in the files, such as a package index's.
pub(super) fn remove_logins(directory: &Path) -> io::Result<()> {
    for entry in WalkDir::new(directory) {
        let entry = entry?;
        let found = entry.metadata()?;
        if !found.is_file() || found.len() > MAX_SETTINGS_BYTES {
            continue;
        }
        let Ok(text) = fs::read_to_string(entry.path()) else { continue };
        let cleaned = without_logins(&text);
        if cleaned != text {
            // The copy may be read-only.
            fs::remove_file(entry.path())?;
            fs::write(entry.path(), cleaned)?;
            fs::set_permissions(entry.path(), found.permissions())?;
        }
    }
    Ok(())
}

fn without_logins(text: &str) -> String {
    let mut cleaned = String::new();
    for part in text.split_inclusive("://") {
        let authority = part.split(|it: char| it.is_whitespace() || "/\"".contains(it)).next();
        let login = authority.and_then(|it| it.rsplit_once('@')).map(|(login, _)| login);
        // Over HTTP, a user alone is often a token. Over SSH, it is no secret.
        let is_http = cleaned.ends_with("http://") || cleaned.ends_with("https://");
        match login.filter(|login| !cleaned.is_empty() && (is_http || login.contains(':'))) {
            Some(login) => cleaned += &part[login.len() + 1..],
            None => cleaned += part,
        }
    }
    cleaned
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_systems_accounts_stay_and_leave_the_top_ids_free() {
        let users =
            "root:x:0:0::/root:/bin/sh\nme:x:1000:1000:Me:/home/me:/bin/sh\nd:x:999:998::/:";
        assert_eq!(system_accounts(users), "root:x:0:0::/root:/bin/sh\nd:x:699:698::/:\n");
        assert_eq!(system_accounts("sudo:x:27:me\nme:x:1000:\nd:x:998:"), "sudo:x:27:\nd:x:698:\n");
    }

    #[test]
    fn a_url_loses_its_login_and_nothing_else() {
        let text = "a:b@c\ni = https://me:p@ss@host/x@y http://token@h\nssh://git@h s5://a:b@h:1";
        assert_eq!(
            without_logins(text),
            "a:b@c\ni = https://host/x@y http://h\nssh://git@h s5://h:1"
        );
    }
}

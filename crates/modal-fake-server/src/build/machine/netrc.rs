//! The netrc format, from which pip, uv and apt read a server's login.

/// It has no `Debug`, since it holds a password.
#[derive(Clone, Default)]
pub(super) struct Login {
    pub machine: String,
    pub user: String,
    pub password: String,
}

pub(super) fn parse(text: &str) -> Vec<Login> {
    let (mut words, mut logins) = (shlex::Shlex::new(text), Vec::<Login>::new());
    while let Some(word) = words.next() {
        match (word.as_str(), logins.last_mut()) {
            ("default", _) => logins.push(Login::default()),
            ("machine", _) => {
                logins
                    .push(Login { machine: words.next().unwrap_or_default(), ..Login::default() });
            }
            ("login", Some(last)) => last.user = words.next().unwrap_or_default(),
            ("password", Some(last)) => last.password = words.next().unwrap_or_default(),
            _ => {}
        }
    }
    logins
}

pub(super) fn write(logins: &[Login]) -> String {
    let line = |Login { machine, user, password }: &Login| {
        format!("machine {machine} login {} password {}\n", quoted(user), quoted(password))
    };
    logins.iter().map(line).collect()
}

/// Only where it must be, since Python before 3.11 takes quotes as part of the word.
fn quoted(word: &str) -> String {
    if word.is_empty() || word.contains(|it: char| it.is_whitespace() || "\"\\".contains(it)) {
        format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\""))
    } else {
        word.into()
    }
}

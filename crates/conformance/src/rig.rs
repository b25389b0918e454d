//! A fake with scripted commands, and a client that wastes no time on it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use modal_client::{
    Client, ClientBuilder, Command, Container, Error, Outcome, Output, RetryPolicy,
};
use modal_fake_server::{Call, Commands, FakeModal, Script};
use serde_json::Value;

/// The default key of the owner tag.
pub const OWNER_TAG: &str = "runtime.owner";

/// Methods that a server answers soon. A client waits a minute before it gives up on the others.
pub const PROMPT_METHODS: &str = "{Sandbox*,TaskExecStart}";

/// Starts a fake that runs no process and knows every [`Job`].
pub async fn scripted_fake() -> Result<FakeModal> {
    let fake = FakeModal::builder().commands(Commands::ScriptedOnly).start().await?;
    for kind in 0..Job::KINDS {
        let job = Job { kind, serial: 0 };
        let mut script = Script::matching(format!("*job-{kind} *")).stderr(job.stderr());
        for chunk in job.chunks() {
            script = script.stdout(chunk).sleep(Duration::from_millis(1));
        }
        fake.script(script.exit(kind))?;
    }
    // What the client runs to kill an abandoned command.
    fake.script(Script::matching("*MODAL_CLIENT_COMMAND_ID=*"))?;
    Ok(fake)
}

/// Adds a fault, given as the admin API takes it.
pub fn add_fault(fake: &FakeModal, fault: Value) -> Result<()> {
    fake.add_fault(serde_json::from_value(fault)?)?;
    Ok(())
}

/// The default retries, with short pauses between them.
pub fn quick_retries() -> RetryPolicy {
    let (initial_delay, max_delay) = (Duration::from_millis(1), Duration::from_millis(4));
    RetryPolicy { initial_delay, max_delay, ..RetryPolicy::default() }
}

/// A client of `fake` whose pauses are short.
pub fn quick_client(fake: &FakeModal) -> ClientBuilder {
    let builder = Client::builder().vars(fake.vars());
    builder.retry(quick_retries()).cleanup_window(Duration::from_millis(100))
}

/// The value of a tag in a create, or in a listing's filter.
pub fn tag<'a>(call: &'a Call, name: &str) -> Option<&'a str> {
    let tags = call.request["tags"].as_array()?;
    tags.iter().find(|tag| tag["tag_name"] == name)?["tag_value"].as_str()
}

/// A string in a request, which is empty if it is absent.
pub fn field<'a>(call: &'a Call, name: &str) -> &'a str {
    call.request[name].as_str().unwrap_or_default()
}

/// The arguments of a command's start.
pub fn argv(call: &Call) -> Vec<&str> {
    let words = call.request["command_args"].as_array().into_iter().flatten();
    words.filter_map(Value::as_str).collect()
}

/// The serial numbers of the jobs that were started under more than one id, and so ran again.
pub fn repeated_jobs(calls: &[Call]) -> Vec<usize> {
    let mut ids = BTreeMap::<usize, BTreeSet<&str>>::new();
    for call in calls.iter().filter(|call| call.method == "TaskExecStart") {
        if let Some(job) = Job::named_in(&argv(call)) {
            ids.entry(job.serial).or_default().insert(field(call, "exec_id"));
        }
    }
    ids.into_iter().filter(|(_, ids)| ids.len() > 1).map(|(serial, _)| serial).collect()
}

/// A command whose output is known, and in which no line occurs twice.
#[derive(Debug, Clone, Copy)]
pub struct Job {
    /// Chooses the output and the exit code.
    pub kind: u8,
    /// Tells this run of it from any other.
    pub serial: usize,
}

impl Job {
    /// The number of kinds.
    pub const KINDS: u8 = 4;

    /// The command. Even kinds are scripts, and odd ones are plain arguments.
    pub fn command(self, sandbox: &Container) -> Command {
        match self.kind % 2 {
            0 => sandbox.script(self.text()),
            _ => sandbox.command("run").args([&self.text(), "", "*"]),
        }
    }

    /// Whether a start with these arguments runs the job. A script may follow any wrapper.
    pub fn is_started_by(self, argv: &[&str]) -> bool {
        let text = self.text();
        match (self.kind % 2, argv) {
            (0, ["sh", "-c", wrapper, "sh", "-lc", script]) => {
                *script == text && !wrapper.contains(&text)
            }
            (0, _) => false,
            _ => argv == ["run", &text, "", "*"],
        }
    }

    /// The job that these arguments mention, however they are split or wrapped.
    pub fn named_in(argv: &[&str]) -> Option<Self> {
        let text = argv.join(" ");
        let mut words = text.split_once("job-")?.1.split(' ');
        Some(Self { kind: words.next()?.parse().ok()?, serial: words.next()?.parse().ok()? })
    }

    /// Whether `output` is all of the job's, or the start of it if the command was cut short.
    pub fn explains(self, output: &Output) -> bool {
        let (stdout, stderr) = (self.chunks().collect::<String>(), self.stderr());
        match output.outcome {
            Outcome::Exited(code) => {
                code == i32::from(self.kind) && output.stdout == &stdout && output.stderr == &stderr
            }
            _ => {
                stdout.as_bytes().starts_with(&output.stdout)
                    && stderr.as_bytes().starts_with(&output.stderr)
            }
        }
    }

    fn text(self) -> String {
        format!("job-{} {} 'a b' && echo \"$HOME\"", self.kind, self.serial)
    }

    fn chunks(self) -> impl Iterator<Item = String> {
        let line = move |chunk, line| format!("{}.{chunk}.{line}\n", self.kind);
        (0..=self.kind).map(move |chunk| (0..8).map(|number| line(chunk, number)).collect())
    }

    fn stderr(self) -> String {
        format!("the only warning of kind {}\n", self.kind)
    }
}

/// What `close` returned, less its warnings of creates that got no answer and were never seen.
/// Whoever can look into the fake need not rely on those, and must not be excused by them.
pub fn without_unanswered(closed: modal_client::Result<()>) -> modal_client::Result<()> {
    let Err(Error::Leaked(mut left)) = closed else { return closed };
    let is_create = |error: &Error| error.rpc().is_some_and(|it| it.method().creates_sandbox());
    left.retain(|stray| !stray.error.as_ref().is_some_and(is_create));
    if left.is_empty() { Ok(()) } else { Err(Error::Leaked(left)) }
}

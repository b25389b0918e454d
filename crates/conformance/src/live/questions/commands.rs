//! Questions about commands.

use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use modal_client::Command;
use tokio::time::{sleep, timeout};

use super::{Finding, Question, or_refusal, printed};
use crate::target::{Target, if_started, with_enough_time};

const CANNOT_START: &str = "it exited with code 128";

pub(super) const QUESTIONS: &[Question] = &[
    Question::new("Does the server's timeout kill a command's children?", |it| {
        server_timeout(it).boxed()
    })
    .tests("A command's timeout spares its children.", "no"),
    Question::new("How is a missing program reported?", |it| missing_program(it).boxed())
        .tests("A missing program is exit status 128.", CANNOT_START),
    Question::new("How is a missing directory reported?", |it| missing_directory(it).boxed())
        .tests("A missing workdir is exit status 128.", CANNOT_START),
    Question::new("How is a program reported that cannot be run?", |it| unfit_program(it).boxed())
        .tests("A program that exists and cannot be run is exit status 128.", CANNOT_START),
    Question::new("Can a command write 32 MiB that nobody reads yet?", |it| {
        unread_output(it).boxed()
    })
    .tests(
        "A command is paused only while 512 MiB are unread.",
        "it ended unread: true; 33554432 bytes were read later",
    ),
    Question::new("What becomes of an orphan that exits?", |it| orphan(it).boxed())
        .tests("A sandbox's first process reaps orphans.", "reaped"),
    Question::new("Is a variable of 100 kB delivered?", |it| large_variable(it).boxed())
        .tests("A message may have up to 100 MiB.", "100000 bytes"),
    Question::new("What happens at 256 MiB under a limit of 128?", |it| out_of_memory(it).boxed()),
    Question::new("What runs when no command is given?", |it| default_command(it).boxed()),
];

async fn server_timeout(target: &Target) -> Result<Finding> {
    let sandbox = target.sandbox().await?;
    let command = with_enough_time(Duration::from_secs(3), |limit| {
        let (builder, id) = (target.builder(), sandbox.id().to_owned());
        // The client would kill the children itself, so it runs on a tokio runtime that stops first.
        let start = move || {
            let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let script = "sleep 100 & echo $! > /tmp/pid; wait";
            let command = builder.build()?.sandbox(&id)?.script(script).timeout(limit);
            if_started(tokio.block_on(async { command.spawn().await?.detach().await }))
        };
        async { tokio::task::spawn_blocking(start).await? }
    });
    let command = command.await?;
    let outcome = sandbox.attach(&command).await?.wait().await?;
    sleep(Duration::from_millis(500)).await;
    let alive = sandbox.script("grep -q '^State:.[^Z]' /proc/$(cat /tmp/pid)/status").status();
    let answer = if alive.await?.success() { "no" } else { "yes" };
    Ok(Finding::new(answer).with_detail(format!("the command {outcome}")))
}

async fn missing_program(target: &Target) -> Result<Finding> {
    outcome_of(target.sandbox().await?.command("no-such-program")).await
}

async fn missing_directory(target: &Target) -> Result<Finding> {
    outcome_of(target.sandbox().await?.command("pwd").workdir("/no/such/directory")).await
}

async fn unfit_program(target: &Target) -> Result<Finding> {
    outcome_of(target.sandbox().await?.command("/etc/passwd")).await
}

async fn unread_output(target: &Target) -> Result<Finding> {
    let write = target.sandbox().await?.script("head -c 33554432 /dev/zero");
    let mut child = write.timeout(Duration::from_secs(120)).spawn().await?;
    let ended = timeout(Duration::from_secs(60), child.wait()).await.is_ok();
    let read = child.wait_with_output().await?.stdout.len();
    Ok(Finding::new(format!("it ended unread: {ended}; {read} bytes were read later")))
}

async fn orphan(target: &Target) -> Result<Finding> {
    let script = r#"pid=$(sleep 0.2 > /dev/null & echo $!)
        for _ in $(seq 100); do [ -e /proc/$pid ] || { echo reaped; exit; }; sleep 0.1; done
        echo "it stays a zombie""#;
    let sandbox = target.sandbox().await?;
    printed(&sandbox, script).await
}

async fn large_variable(target: &Target) -> Result<Finding> {
    let count = target.sandbox().await?.script("echo ${#LARGE} bytes");
    let output = count.env("LARGE", "x".repeat(100_000)).output().await;
    or_refusal(output.map(|it| Finding::new(it.combined().text().trim())).map_err(Into::into))
}

async fn out_of_memory(target: &Target) -> Result<Finding> {
    let tenant = target.tenant()?;
    let launch = tenant.sandbox_with(|it| it.configure(|options| options.memory_limit_mib(128)));
    let hoard = "dd if=/dev/zero of=/dev/null bs=256M count=1 2> /dev/null";
    outcome_of(launch.await?.script(hoard)).await
}

async fn default_command(target: &Target) -> Result<Finding> {
    let others = r#"for p in /proc/[0-9]*; do [ $p = /proc/$$ ] || tr '\0' ' ' < $p/cmdline; done"#;
    outcome_of(target.sandbox().await?.script(others)).await
}

async fn outcome_of(command: Command) -> Result<Finding> {
    let found = command.max_output(200).output().await.map(|output| {
        let written = format!("it wrote {:?}", output.combined());
        Finding::new(format!("it {}", output.outcome)).with_detail(written)
    });
    or_refusal(found.map_err(Into::into))
}

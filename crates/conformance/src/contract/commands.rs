//! Running commands.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use modal_client::{Child, Outcome, OwnedSandbox, Pty, SandboxEnd};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

use super::same;
use crate::target::{Target, eventually, if_started, with_enough_time};

pub async fn output_and_status_come_back(target: &Target) -> Result<()> {
    let sandbox = target.sandbox().await?;
    let script = "echo out; echo err >&2; echo again; exit 7";
    let output = sandbox.script(script).output().await?;
    same(output.outcome, Outcome::Exited(7))?;
    same(output.stdout, "out\nagain\n")?;
    same(output.stderr, "err\n")?;
    same(sandbox.script(script).merge_stderr().output().await?.stdout, "out\nerr\nagain\n")?;
    same(sandbox.script(script).status().await?, Outcome::Exited(7))
}

pub async fn arguments_arrive_word_for_word(target: &Target) -> Result<()> {
    let sandbox = target.sandbox().await?;
    let words = ["a b", "", "$HOME", "*", "'\"", "; exit 9", "-n", "line\nbreak", "é\\"];
    let expected: String = words.iter().map(|word| format!("[{word}]")).collect();
    let output = sandbox.command("printf").arg("[%s]").args(words).output().await?;
    same(output.stdout, &expected)?;

    let script = "for word in \"$@\"; do\n  printf '[%s]' \"$word\" # a comment\ndone | cat";
    same(sandbox.script(script).arg("name").args(words).output().await?.stdout, &expected)
}

pub async fn variables_and_directory_apply(target: &Target) -> Result<()> {
    let tenant = target.tenant_with(180, |runtime| runtime.home_dir("/usr"))?;
    let sandbox = tenant.sandbox_with(|it| it.env("A", "launch").env("B", "x=$y 'z'")).await?;
    let show = || sandbox.script(r#"echo "$A|$B|$(pwd)""#);
    same(show().output().await?.stdout, "launch|x=$y 'z'|/usr\n")?;
    same(show().env("A", "own").workdir("/tmp").output().await?.stdout, "own|x=$y 'z'|/tmp\n")
}

pub async fn bytes_pass_through_unchanged(target: &Target) -> Result<()> {
    let sandbox = target.sandbox().await?;
    let mut bytes = vec![0; 5 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    let output = sandbox.command("cat").input(bytes.clone()).output().await?;
    ensure!(output.stdout == &bytes, "{} different bytes came back", output.stdout.len());
    same(output.outcome, Outcome::Exited(0))
}

pub async fn input_ends(target: &Target) -> Result<()> {
    let sandbox = target.sandbox().await?;
    let mut child = sandbox.command("wc").arg("-c").spawn().await?;
    child.stdin.take().context("no stdin")?.write_all(b"hello").await?;
    same(child.wait_with_output().await?.stdout, "5\n")?;

    for written in ["", "a write and "] {
        let mut child = sandbox.command("cat").spawn().await?;
        let mut stdin = child.stdin.take().context("no stdin")?;
        stdin.write_all(written.as_bytes()).await?;
        let pieces = ["two ", "pieces"].map(|piece| Ok(piece.as_bytes().to_vec()));
        // The command may end before the last reply, so its output is the judge.
        let (_, output) = tokio::join!(
            stdin.write_last_pieces(futures_util::stream::iter(pieces)),
            child.wait_with_output()
        );
        same(output?.stdout, &*format!("{written}two pieces"))?;
    }

    let without_input = sandbox.command("cat").output().await?;
    same(without_input.outcome, Outcome::Exited(0))?;
    same(without_input.stdout, "")
}

pub async fn output_is_live(target: &Target) -> Result<()> {
    let sandbox = target.sandbox().await?;
    let mut child =
        sandbox.script(r#"while read -r word; do echo "<$word>"; done"#).spawn().await?;
    for word in ["one", "two"] {
        child.stdin.as_mut().context("no stdin")?.write_all(format!("{word}\n").as_bytes()).await?;
        same(next_line(&mut child).await?, format!("<{word}>"))?;
    }
    same(child.poll().await?, None)?;
    same(child.wait().await?, Outcome::Exited(0))
}

pub async fn long_output_is_cut_and_says_so(target: &Target) -> Result<()> {
    let sandbox = target.tenant_with(180, |runtime| runtime.max_output(4))?.sandbox().await?;
    let output = sandbox.script("seq 1 30; echo abc >&2").output().await?;
    same(output.stdout.to_string(), "1\n2\n\n[73 bytes were cut here]\n\n30\n")?;
    same(output.stderr, "abc\n")?;
    same(output.outcome, Outcome::Exited(0))
}

pub async fn a_timeout_is_no_exit_code(target: &Target) -> Result<()> {
    let sandbox = target.sandbox().await?;
    for code in [124, 137] {
        let exit = sandbox.script(format!("exit {code}")).timeout(Duration::from_secs(30));
        same(exit.status().await?, Outcome::Exited(code))?;
    }
    let slow = sandbox.script("sleep 100 & echo $! > /tmp/pid; echo begun; wait");
    let slow = &slow;
    let output = with_enough_time(Duration::from_secs(2), |limit| async move {
        let output = if_started(slow.clone().timeout(limit).output().await)?;
        Ok(output.filter(|output| !output.stdout.is_empty()))
    });
    let output = output.await?;
    same(output.outcome, Outcome::TimedOut)?;
    same(output.stdout, "begun\n")?;
    dies(&sandbox, "$(cat /tmp/pid)").await
}

pub async fn a_detached_command_is_read_elsewhere(target: &Target) -> Result<()> {
    let tenant = target.tenant()?;
    let sandbox = tenant.sandbox().await?;
    let mut child = sandbox.script("echo before; cat; exit 3").spawn().await?;
    child.stdin.as_mut().context("no stdin")?.write_all(b"first ").await?;
    let id = child.detach().await?.to_string();

    let sandbox = tenant.elsewhere()?.attach(sandbox.id()).await?;
    let mut child = sandbox.attach(&id.parse()?).await?;
    same(child.poll().await?, None)?;
    child.reopen_stdin().await?.write_all(b"second").await?;
    let output = child.wait_with_output().await?;
    same(output.stdout, "before\nfirst second")?;
    same(output.outcome, Outcome::Exited(3))?;
    same(sandbox.attach(&id.parse()?).await?.poll().await?, Some(Outcome::Exited(3)))
}

pub async fn kill_ends_one_command_and_its_children(target: &Target) -> Result<()> {
    let sandbox = target.sandbox().await?;
    // One child clears its environment, and the other loses its parent.
    let family = "env -i sleep 100 & echo $!; (sleep 100 & echo $!); wait";
    let mut doomed = sandbox.script(family).spawn().await?;
    let mut bystander = sandbox.command("cat").spawn().await?;
    let children = [next_line(&mut doomed).await?, next_line(&mut doomed).await?];

    let outcome = doomed.kill().await?;
    ensure!(matches!(outcome, Outcome::Signaled(9) | Outcome::Exited(137)), "it {outcome}");
    for pid in children {
        dies(&sandbox, &pid).await?;
    }
    bystander.stdin.take().context("no stdin")?.write_all(b"unharmed").await?;
    let output = bystander.wait_with_output().await?;
    same(output.outcome, Outcome::Exited(0))?;
    same(output.stdout, "unharmed")
}

pub async fn a_terminal_is_a_terminal(target: &Target) -> Result<()> {
    let sandbox = target.sandbox().await?;
    let show = sandbox.script("test -t 0 && stty size; echo $TERM >&2");
    let output = show.pty(Pty::new(30, 100).term("vt100")).output().await?;
    same(output.stdout, "30 100\r\nvt100\r\n")?;
    same(output.outcome, Outcome::Exited(0))
}

pub async fn a_command_reports_its_lost_sandbox(target: &Target) -> Result<()> {
    let sandbox = target.sandbox().await?;
    let mut child = sandbox.script("echo begun; sleep 100").spawn().await?;
    same(next_line(&mut child).await?, "begun")?;
    let terminate = async { target.client().sandbox(sandbox.id())?.terminate().await };
    let (outcome, ()) = tokio::try_join!(child.wait(), terminate)?;
    same(outcome, Outcome::SandboxLost(SandboxEnd::Terminated))
}

async fn next_line(child: &mut Child) -> Result<String> {
    let stdout = child.stdout.as_mut().context("no stdout")?;
    stdout.lines().next_line().await?.context("the output ended early")
}

/// Waits for a process to die. A zombie counts, since a sandbox's first process need not reap it.
pub async fn dies(sandbox: &OwnedSandbox, pid: &str) -> Result<()> {
    let is_alive = format!(r"grep -q '^State:.[^Z]' /proc/{pid}/status");
    let is_dead = || async { Ok(!sandbox.script(&is_alive).status().await?.success()) };
    eventually("the death of the command's child", is_dead).await
}

//! A sandbox in which the model can make changes, also while it holds a sync up.

use std::{env, time::Duration};

use modal_client::{Child, ChildOutput, ChildStdin, Lifetime, Sandbox, SandboxOptions};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, Lines};

use super::{edit::Edit, mutants::SWITCH};
use crate::support::World;

/// A point in the sandbox's work: a call of a tool.
#[derive(Debug, Clone, Copy)]
pub struct Gate {
    pub tool: &'static str,
    /// How many calls pass first.
    pub skip: u32,
    /// `before` or `after` the call.
    pub when: &'static str,
}

pub struct Stage {
    pub sandbox: Sandbox,
    input: ChildStdin,
    output: Lines<ChildOutput>,
    /// Has the number of each gate that is reached.
    arrivals: Lines<ChildOutput>,
    gates: u64,
    idle_processes: String,
    _children: [Child; 2],
}

impl Stage {
    pub async fn new(world: &World) -> Self {
        let app = world.client().app("model").create_if_missing();
        let options = SandboxOptions::new().env(SWITCH, env::var(SWITCH).unwrap_or_default());
        let sandbox = app.create_sandbox(Lifetime::MAX, options).await.unwrap();
        let mut shell = sandbox.command("sh").spawn().await.unwrap();
        let watch =
            "until [ -p /gate/reached ]; do sleep 0.01; done; echo 0; exec cat 0<> /gate/reached";
        let mut watcher = sandbox.command("sh").args(["-c", watch]).spawn().await.unwrap();
        let mut stage = Self {
            sandbox,
            input: shell.stdin.take().unwrap(),
            output: shell.stdout.take().unwrap().lines(),
            arrivals: watcher.stdout.take().unwrap().lines(),
            gates: 0,
            idle_processes: String::new(),
            _children: [shell, watcher],
        };
        stage.run(include_str!("control.sh")).await;
        stage.reach_gate().await;
        stage.idle_processes = stage.processes().await;
        stage
    }

    /// The lines that a script prints.
    pub async fn run(&mut self, script: &str) -> Vec<String> {
        self.input.write_all(format!("{script}\necho end\n").as_bytes()).await.unwrap();
        let mut lines = Vec::new();
        loop {
            match self.output.next_line().await.unwrap().unwrap() {
                line if line == "end" => return lines,
                line => lines.push(line),
            }
        }
    }

    /// Whether each edit succeeded.
    pub async fn edit(&mut self, workdir: &str, edits: &[Edit]) -> Vec<bool> {
        if edits.is_empty() {
            return Vec::new();
        }
        let calls = Vec::from_iter(edits.iter().map(Edit::as_shell)).join("\n");
        let enter = format!("[ -d {workdir} ] || mkdir -p {workdir}; cd {workdir}");
        self.run(&format!("{enter}\n{calls}")).await.iter().map(|status| status == "0").collect()
    }

    pub async fn set_gate(&mut self, Gate { tool, skip, when }: Gate) {
        self.gates += 1;
        self.run(&format!("set_gate {} {tool} {skip} {when}", self.gates)).await;
    }

    pub async fn reach_gate(&mut self) {
        while self.arrivals.next_line().await.unwrap().unwrap() != self.gates.to_string() {}
    }

    /// Lets the call go on, and all later ones pass.
    pub async fn open_gate(&mut self) {
        self.run(&format!("echo 0 -1 > /gate/state; echo {} >&3", self.gates)).await;
    }

    /// Whether only the stage's own processes run. One that was killed may take a moment to go.
    pub async fn is_idle(&mut self) -> bool {
        for _ in 0..100 {
            if self.processes().await == self.idle_processes {
                return true;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        false
    }

    async fn processes(&mut self) -> String {
        self.run("echo /proc/[0-9]*").await.concat()
    }
}

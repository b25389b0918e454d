//! `RUN`, with its mounts.
//!
//! - A `RUN` takes cache mounts (Users). Steps with the same `id` share one until the server ends.
//! - A build secret is seen in its own layer only (Tests).

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    slice,
    time::Duration,
};

use super::{
    Image, add_python,
    dockerfile::{Command, MountKind, Run, RunMount},
    stages::Builder,
    step::{CopySource, CopyStep, RunStep, StepMount, StepMountSource},
};
use crate::{
    Script,
    executor::{Import, Tree},
    script::Step,
};

/// What Docker gives a secret's file.
const SECRET_MODE: u32 = 0o400;
/// More of a script's repeats would only push each other out of the build's log.
const MAX_REPEATS: u32 = 2000;

impl Builder<'_> {
    pub async fn run(&mut self, run: &Run) -> Result<(), String> {
        let argv = self.argv(&run.command);
        let line = match &run.command {
            Command::Shell(script) => script.clone(),
            Command::Exec(argv) => argv.join(" "),
        };
        let title = format!("RUN {line}");
        let is_skipped = if self.is_stock_stand_in() {
            !self.stand_in_for_stock_line(&line).await?
        } else {
            title == add_python::LINK_STEP && self.image.tree.on_host
        };
        if is_skipped {
            return Ok(());
        }
        let is_real = self.begin(&title);
        let scripts = &self.engine.scripts;
        if let Some(script) = scripts.find(&argv).or_else(|| scripts.find(slice::from_ref(&line))) {
            return self.play(script).await.map_err(|error| format!("{title} failed: {error}"));
        }
        if !is_real {
            return Ok(());
        }
        self.lend_stock_uv_for(&line).await;
        let mut step = RunStep {
            argv,
            env: self.step_variables(),
            mounts: Vec::new(),
            volumes: &self.recipe.volumes,
            is_offline: run.is_offline,
        };
        for mount in &run.mounts {
            self.add_mount(&mut step, mount).await.map_err(|it| format!("{title} failed: {it}"))?;
        }
        let layer = step.run(self.engine, &self.image, |line| self.build.log(line)).await;
        self.finish(&title, layer)
    }

    /// A step has no input, and its two streams are the build's log.
    async fn play(&self, script: Script) -> Result<(), String> {
        let mut alarm = None;
        for step in script.steps {
            let (data, times) = match step {
                Step::Stdout(data) | Step::Stderr(data) => (data, 1),
                Step::RepeatStdout { data, times } => (data, times.min(MAX_REPEATS)),
                Step::SleepMs(ms) => {
                    // The clock must find the next alarm set before it moves on from the last.
                    let next = self.engine.clock.after(Duration::from_millis(ms));
                    drop(alarm);
                    alarm = Some(next.await);
                    continue;
                }
                Step::ReadStdin | Step::EchoStdin => continue,
            };
            let text = String::from_utf8_lossy(&data.into_bytes()).into_owned();
            (0..times).for_each(|_| self.build.log(text.clone()));
        }
        match script.exit {
            0 => Ok(()),
            status => Err(format!("exit status {status}")),
        }
    }

    async fn add_mount(&self, step: &mut RunStep<'_>, mount: &RunMount) -> Result<(), String> {
        for field in &mount.skipped {
            self.notice(format!("the {field} of a RUN --mount is skipped"));
        }
        let words = self.words();
        let mut target = words.optional(&mount.target)?.map(|path| self.absolute(&path));
        let source = match &mount.kind {
            MountKind::Bind { from, source } => {
                let path = words.optional(source)?.unwrap_or_default();
                self.bind_source(self.copy_source(from).await?, path).await
            }
            MountKind::Cache { id } => Ok(StepMountSource::Cache(
                words.optional(id)?.or(target.clone()).unwrap_or_default(),
            )),
            MountKind::Tmpfs => Ok(StepMountSource::Tree(Tree::default())),
            MountKind::Secret { id, variable, is_required } => {
                let named = target.as_ref().and_then(|it| it.rsplit('/').next()).map(Into::into);
                let id: String = words.optional(id)?.or(named).unwrap_or_default();
                let Some(value) = self.recipe.secrets.get(&id) else {
                    let absent = format!("none of the layer's Secrets has the key {id} to mount");
                    if *is_required {
                        return Err(absent);
                    }
                    self.notice(absent);
                    return Ok(());
                };
                match words.optional(variable)? {
                    Some(name) => drop(step.env.insert(name, value.clone())),
                    None => drop(target.get_or_insert_with(|| format!("/run/secrets/{id}"))),
                }
                self.secret_source(value)
            }
        };
        let source = source.map_err(|error| error.to_string())?;
        let is_read_only = mount.is_read_only;
        step.mounts.extend(target.map(|target| StepMount { source, target, is_read_only }));
        Ok(())
    }

    /// A copy, so that links are followed within their own tree, and no write reaches the original.
    async fn bind_source(&self, source: CopySource, path: String) -> io::Result<StepMountSource> {
        if let (CopySource::Image(tree), "" | ".") = (&source, path.trim_matches('/')) {
            return Ok(StepMountSource::Tree(tree.clone()));
        }
        let import =
            Import { sources: vec![path], destination: "/copy".into(), ..Import::default() };
        let step = CopyStep { import, owner: String::new(), source };
        let layer = step.run(self.engine, &Image::default(), |line| self.build.log(line)).await?;
        Ok(StepMountSource::Path { path: layer.files().join("copy"), _holder: layer.0 })
    }

    fn secret_source(&self, value: &str) -> io::Result<StepMountSource> {
        let directory = self.engine.store.directory()?;
        let path = directory.path.join("secret");
        fs::write(&path, value)?;
        fs::set_permissions(&path, Permissions::from_mode(SECRET_MODE))?;
        Ok(StepMountSource::Path { path, _holder: directory })
    }
}

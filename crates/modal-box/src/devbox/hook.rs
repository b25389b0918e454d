//! Work that runs as a box starts or ends.

use std::{fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{FutureExt, future::BoxFuture};

use super::{DevBox, Layer};

/// Extra time, so that a command's own timeout comes first: that report has its output.
pub(super) const REPORT_GRACE: Duration = Duration::from_secs(3);

/// A shell command or an async closure, for [`Layer::on_start`] and [`Layer::on_terminate`].
#[derive(Clone)]
pub struct Hook(Arc<dyn Fn(HookContext) -> BoxFuture<'static, Result<()>> + Send + Sync>);

/// What a [`Hook`] is given.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct HookContext {
    /// The running box.
    pub devbox: DevBox,
    /// The name of the hook's layer.
    pub layer: String,
    /// The directory of the hook's layer.
    pub workdir: String,
}

impl Hook {
    /// Runs a closure in this process. An error, a panic or a timeout is the hook's failure.
    pub fn new<F>(hook: impl Fn(HookContext) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self(Arc::new(move |context| hook(context).boxed()))
    }

    /// Runs a script in the box, as [`HookContext::run`] does.
    pub fn shell(script: impl Into<String>) -> Self {
        let script = script.into();
        Self::new(move |context| {
            let script = script.clone();
            async move { context.run(&script).await }
        })
    }

    pub(super) async fn call(&self, stage: &str, devbox: &DevBox, layer: &Layer) -> Result<()> {
        let (workdir, limit) = (devbox.repo().directory_of(layer), devbox.repo().hook_timeout);
        let context = HookContext { devbox: devbox.clone(), layer: layer.name.clone(), workdir };
        let work = AssertUnwindSafe(async { (self.0)(context).await }).catch_unwind();
        let result = match tokio::time::timeout(limit.saturating_add(REPORT_GRACE), work).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err(anyhow!("it panicked")),
            Err(_) => Err(anyhow!("it timed out after {}", humantime::format_duration(limit))),
        };
        result.with_context(|| format!("the {stage} hook of layer `{}` failed", layer.name))
    }
}

impl HookContext {
    /// Runs a script in the layer's directory, and fails with its output unless it exits with 0.
    ///
    /// What it leaves in the background runs on.
    pub async fn run(&self, script: &str) -> Result<()> {
        let shell = self.devbox.shell(script).workdir(&self.workdir);
        let output = shell.timeout(self.devbox.repo().hook_timeout).run().await?;
        ensure!(output.outcome.success(), "{output}");
        Ok(())
    }
}

impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hook(..)")
    }
}

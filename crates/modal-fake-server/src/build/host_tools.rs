//! The programs of this machine that a server lends to host images, each as a layer.

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::{sync::Mutex, task::spawn_blocking};

use super::machine::{Interpreter, Uv, micromamba};
use crate::{
    executor::{Executor, Layer},
    shared_cache::SharedDirectory,
};

/// Each is looked for once, and its files stay for as long as the server runs.
#[derive(Default)]
pub(super) struct HostTools {
    /// By the series that was asked for.
    interpreters: Mutex<HashMap<Option<String>, Arc<Interpreter>>>,
    /// By the release that was asked for.
    uvs: Mutex<HashMap<Option<String>, Arc<Uv>>>,
    micromamba: Mutex<Option<SharedDirectory>>,
    /// By their roots, since an overlay refuses the same files twice.
    layers: Mutex<HashMap<PathBuf, Layer>>,
}

impl HostTools {
    /// Also returns why others were passed over.
    pub async fn interpreter(
        &self,
        series: Option<String>,
    ) -> io::Result<(Option<Arc<Interpreter>>, Vec<String>)> {
        let mut known = self.interpreters.lock().await;
        if let Some(interpreter) = known.get(&series) {
            return Ok((Some(interpreter.clone()), Vec::new()));
        }
        let wanted = series.clone();
        let (found, problems) = spawn_blocking(move || {
            let mut problems = Vec::new();
            (Interpreter::copy(wanted.as_deref(), |it| problems.push(it)).map(Arc::new), problems)
        })
        .await?;
        known.extend(found.clone().map(|interpreter| (series, interpreter)));
        Ok((found, problems))
    }

    /// This machine's uv of that release, or one that the server has downloaded.
    pub async fn uv(&self, release: Option<String>) -> io::Result<Option<Arc<Uv>>> {
        if let Some(uv) = self.uvs.lock().await.get(&release) {
            return Ok(Some(uv.clone()));
        }
        let wanted = release.clone();
        match spawn_blocking(move || Uv::installed(wanted.as_deref())).await?? {
            Some(uv) => Ok(Some(self.keep_uv(release, uv).await)),
            None => Ok(None),
        }
    }

    pub async fn download_uv(&self, release: Option<String>) -> io::Result<Arc<Uv>> {
        let wanted = release.clone();
        let uv = spawn_blocking(move || Uv::download(wanted.as_deref())).await??;
        Ok(self.keep_uv(release, uv).await)
    }

    /// The root of its files.
    pub async fn micromamba(&self) -> io::Result<Option<PathBuf>> {
        let mut files = self.micromamba.lock().await;
        if files.is_none() {
            *files = spawn_blocking(micromamba::copy).await??;
        }
        Ok(files.as_ref().map(|files| files.path.clone()))
    }

    pub async fn layer(&self, executor: &Executor, root: &Path) -> io::Result<Layer> {
        let mut layers = self.layers.lock().await;
        if !layers.contains_key(root) {
            layers.insert(root.into(), executor.host_layer(root).await?);
        }
        Ok(layers[root].clone())
    }

    async fn keep_uv(&self, release: Option<String>, uv: Uv) -> Arc<Uv> {
        self.uvs.lock().await.entry(release).or_insert(uv.into()).clone()
    }
}

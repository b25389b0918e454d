//! Modal's Python SDK for the inside of a container: the caller's release, with its dependencies.
//!
//! It is copied from the caller's own installation where that fits the image's Python, and else
//! installed by pip. Either way it is kept in the image cache, with its bytecode.

mod caller;
mod distributions;

use std::{
    collections::HashMap,
    hash::Hash,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

pub(crate) use caller::find_installation;
use distributions::{DEPENDENCIES, PACKAGE, Selection};
use parking_lot::Mutex;
use tokio::{sync::OnceCell, task::spawn_blocking};
use tonic::Status;

use crate::{
    Commands, ImageCache,
    build::Engine,
    executor::{Bind, Layer, Program, Spawn, Stdio},
    image::Image,
    model::functions::Author,
    pull::{Digest, Slot},
};

/// Prints a series and an ABI, such as `3.12 .cpython-312-x86_64-linux-gnu.so`.
const DESCRIBE_PYTHON: &str =
    "import _imp, sys; print('%d.%d' % sys.version_info[:2], _imp.extension_suffixes()[0])";
/// Leaves bytecode for what a container imports, at its start and for blobs and CBOR.
const WARM_UP: &str = "import modal._container_entrypoint, aiohttp, cbor2";
/// Part of each key in the cache. Change it when what is kept there changes.
const FORMAT: &str = "modal-sdk-1";
const PIP_INSTALL: [&str; 7] =
    ["python", "-m", "pip", "install", "--quiet", "--no-compile", "--target"];
const DOWNLOAD_PATH: &str = "/modal-sdk";

pub(crate) struct Sdks {
    engine: Arc<Engine>,
    cache: ImageCache,
    /// By image id.
    pythons: Memo<String, Python>,
    /// By release, ABI and the caller's `site-packages`.
    sdks: Memo<(String, String, Option<PathBuf>), Arc<Sdk>>,
}

/// The interpreter that `python` is in an image.
#[derive(Debug, Clone)]
pub(crate) struct Python {
    /// Such as `3.12`.
    pub series: String,
    abi: String,
}

#[derive(Debug)]
pub(super) struct Sdk {
    slot: Slot,
}

/// Values that are worked out once, by whoever asks first. A failure is not kept.
struct Memo<K, V>(Mutex<HashMap<K, Arc<OnceCell<V>>>>);

impl Sdks {
    pub fn new(engine: Arc<Engine>, cache: ImageCache) -> Self {
        Self { engine, cache, pythons: Memo(Mutex::default()), sdks: Memo(Mutex::default()) }
    }

    pub async fn python(&self, image_id: &str, image: &Image) -> Result<Python, Status> {
        if self.engine.commands == Commands::ScriptedOnly {
            return Err(Status::unimplemented("With scripted commands alone, no Function can run"));
        }
        let ask = async {
            let answer = self.run_python(image, &["-S", "-c", DESCRIBE_PYTHON], &[]).await?;
            let parse = || {
                let (series, suffix) = answer.lines().last()?.split_once(" .")?;
                Some(Python { series: series.into(), abi: suffix.strip_suffix(".so")?.into() })
            };
            parse().ok_or_else(|| io::Error::other(answer.trim()))
        };
        self.pythons.get(image_id.into(), ask).await.map_err(|error| {
            Status::failed_precondition(format!(
                "`python` does not run in the Function's image: {error}. An image that has no \
                 Python needs `add_python`"
            ))
        })
    }

    pub(super) async fn for_image(
        &self,
        author: &Author,
        image_id: &str,
        image: &Image,
    ) -> Result<Arc<Sdk>, Status> {
        let (version, python) = (&author.sdk_version, self.python(image_id, image).await?);
        let own = author.installation.as_ref().filter(|own| own.abi == python.abi);
        let own = own.map(|installation| installation.site_packages.clone());
        let prepare = async {
            if let Some(site_packages) = &own {
                match self.copy(site_packages, version, &python, image).await {
                    Ok(sdk) => return Ok(sdk),
                    Err(error) => tracing::info!("cannot copy the caller's modal package: {error}"),
                }
            }
            self.install(version, &python, image).await
        };
        self.sdks.get((version.clone(), python.abi.clone(), own.clone()), prepare).await.map_err(|error| {
            Status::failed_precondition(format!(
                "cannot install modal {version} for the image's Python {}: {error}. No download is \
                 needed if the caller runs on this machine, with that Python",
                python.series
            ))
        })
    }

    pub(super) fn forget_images(&self) {
        self.pythons.0.lock().clear();
    }

    async fn copy(
        &self,
        site_packages: &Path,
        version: &str,
        python: &Python,
        image: &Image,
    ) -> io::Result<Arc<Sdk>> {
        let selection = Selection::find(site_packages, version)?;
        let key = format!("{FORMAT} {} {}", python.abi, selection.key());
        self.keep(&key, image, async { Ok((selection, None)) }).await
    }

    async fn install(&self, version: &str, python: &Python, image: &Image) -> io::Result<Arc<Sdk>> {
        let download = async {
            tracing::info!("installing modal {version} for Python {}, once", python.series);
            let layer = self.pip_install(image, &format!("modal=={version}")).await?;
            let site_packages = layer.files().join(DOWNLOAD_PATH.trim_start_matches('/'));
            Ok((Selection::find(&site_packages, version)?, Some(layer)))
        };
        self.keep(&format!("{FORMAT} {} {version}", python.abi), image, download).await
    }

    async fn pip_install(&self, image: &Image, requirement: &str) -> io::Result<Layer> {
        let argv = PIP_INSTALL.into_iter().chain([DOWNLOAD_PATH, requirement]).map(String::from);
        let output = Mutex::new(String::new());
        let log = |line: String| output.lock().push_str(&line);
        let layer = self.engine.run_command(image, argv.collect(), log).await;
        layer.map_err(|error| io::Error::other(format!("{} ({error})", output.lock().trim())))
    }

    /// Fills the cache's slot for `key`, unless it is full. The layer holds the selection's files.
    async fn keep(
        &self,
        key: &str,
        image: &Image,
        source: impl Future<Output = io::Result<(Selection, Option<Layer>)>>,
    ) -> io::Result<Arc<Sdk>> {
        let (cache, digest) = (self.cache.clone(), Digest::of(key.as_bytes()));
        // A user without a home still gets it, for as long as this server runs.
        let spare = ImageCache::at(self.engine.store.path()?.join("cache"));
        let claim = move || cache.claim(&digest, false).or_else(|_| spare.claim(&digest, false));
        let (slot, draft) = spawn_blocking(claim).await??;
        if let Some(draft) = draft {
            let (selection, _layer) = source.await?;
            // The draft goes along, so that its lock outlasts the copy even if this is dropped.
            let copy = move || selection.copy_to(&draft.files()).map(|()| draft);
            let draft = spawn_blocking(copy).await??;
            self.run_python(image, &["-c", WARM_UP], &binds(&draft.files(), false)).await?;
            draft.finish()?;
        }
        Ok(Arc::new(Sdk { slot }))
    }

    /// Returns what it printed.
    async fn run_python(&self, image: &Image, args: &[&str], binds: &[Bind]) -> io::Result<String> {
        let executor = &self.engine.executor;
        let container = executor.start_offline(&image.tree).await?;
        for bind in binds {
            executor.bind(&container, bind).await?;
        }
        let mut env = image.config.variables();
        env.retain(|name, _| !name.starts_with("PYTHON") || name == "PYTHONHOME");
        env.insert("PYTHONPATH".into(), Sdk::PACKAGE_PATH.into());
        let argv = ["python"].iter().chain(args).map(|&word| word.into()).collect();
        let command = Spawn {
            program: Program::Argv(argv),
            env,
            workdir: "/".into(),
            user: String::new(),
            stdio: Stdio::Merged,
        };
        let (process, mut output) = (container.spawn(command, None).await?, String::new());
        match process.follow(|line| output += &line, container.stop()).await {
            Ok(()) => Ok(output),
            Err(error) => Err(io::Error::other(format!("{} ({error})", output.trim()))),
        }
    }
}

impl Sdk {
    /// Where Modal puts its SDK, and that SDK's dependencies.
    pub const PACKAGE_PATH: &str = "/pkg";
    const DEPENDENCIES_PATH: &str = "/__modal/deps";

    pub fn binds(&self) -> [Bind; 2] {
        binds(&self.slot.files(), true)
    }
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    async fn get(&self, key: K, make: impl Future<Output = io::Result<V>>) -> io::Result<V> {
        let cell = self.0.lock().entry(key).or_default().clone();
        cell.get_or_try_init(|| make).await.cloned()
    }
}

fn binds(root: &Path, read_only: bool) -> [Bind; 2] {
    [(PACKAGE, Sdk::PACKAGE_PATH), (DEPENDENCIES, Sdk::DEPENDENCIES_PATH)]
        .map(|(name, target)| Bind { source: root.join(name), target: target.into(), read_only })
}

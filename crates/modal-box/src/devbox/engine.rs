//! Builds, launches, finds and ends the boxes of a registry.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::{join_all, try_join_all};
use modal_client::{
    Client, Deadlines, Error, Image, Lifetime, OwnedSandbox, Owner, Runtime, RuntimeBuilder,
    SidecarOptions,
};
use parking_lot::Mutex;

use super::{
    DevBox, Exported, Patches, Registry, Repo, changes,
    hook::REPORT_GRACE,
    images::{Images, without_sources},
    patches::Occasion,
};
use crate::{
    deadlines::CREATE_TIMEOUT,
    keep_alive::end_after,
    waiting::{noting, tell},
};

const OWNER_TAG: &str = "devbox.registry";
const REPO_TAG: &str = "devbox.repo";
const MAX_LIFETIME: Duration = Duration::from_hours(24);

/// Runs the boxes of a [`Registry`], and refuses every other sandbox. Clones are cheap.
#[derive(Debug, Clone)]
pub struct Engine(Arc<EngineState>);

#[derive(Debug)]
struct EngineState {
    registry: Registry,
    runtime: Runtime,
    images: Arc<Images>,
    patches: Patches,
    /// The handles of known boxes. Each holds a connection to its sandbox.
    boxes: Mutex<HashMap<String, DevBox>>,
    created: Mutex<HashSet<String>>,
}

impl Engine {
    /// Checks the registry. No request is made.
    pub fn new(client: Client, registry: Registry) -> Result<Self> {
        registry.check()?;
        let runtime = |lifetime| -> Result<RuntimeBuilder> {
            let owner = Owner::new(&registry.name)?;
            let builder = Runtime::builder(client.clone(), &registry.name, owner, lifetime);
            let deadlines = Deadlines { create: CREATE_TIMEOUT, ..Deadlines::default() };
            Ok(builder.owner_tag(OWNER_TAG).create_app_if_missing().deadlines(deadlines))
        };
        // A runtime checks its options, so that a bad one shows now and not at the first launch.
        for repo in registry.repos() {
            let options = repo
                .sandbox_options(&registry.secrets)
                .image(without_sources(&registry.base, repo));
            let checked = runtime(repo.lifetime()?)?.configure(|_| options).build();
            checked.with_context(|| format!("box `{}`", repo.name()))?;
        }
        let runtime = runtime(Lifetime::new(MAX_LIFETIME)?)?.build()?;
        let images = Images::new(runtime.app().clone(), registry.base.clone());
        let patches = Patches(registry.patch_directory.clone());
        let (boxes, created) = Default::default();
        Ok(Self(Arc::new(EngineState { registry, runtime, images, patches, boxes, created })))
    }

    /// The registry whose boxes it runs.
    pub fn registry(&self) -> &Registry {
        &self.0.registry
    }

    /// The name under which a box's image is published, usually `<registry>-<box>`.
    pub fn image_name(&self, repo: &str) -> Result<String> {
        Ok(self.0.images.name(self.registry().find(repo)?))
    }

    /// A box's published image. If there is none it is built, once, however many callers ask.
    pub async fn image(&self, repo: &str) -> Result<Image> {
        self.0.images.get(self.registry().find(repo)?).await
    }

    /// Builds a box's image from the latest sources and publishes it, retrying transient failures.
    pub async fn build(&self, repo: &str) -> Result<Image> {
        self.0.images.build(self.registry().find(repo)?).await
    }

    /// Launches a box, starts its sidecars, updates its sources and runs its start hooks.
    ///
    /// If any of that fails, or the future is dropped, the box is ended.
    pub async fn create(&self, repo: &str) -> Result<DevBox> {
        let repo = self.registry().find(repo)?;
        let (image, sidecars) = tokio::try_join!(self.0.images.get(repo), self.sidecars(repo))?;
        let options = repo.sandbox_options(&self.registry().secrets).image(image);
        let launch = self.0.runtime.launch().configure(|_| options).lifetime(repo.lifetime()?);
        let guard = launch.label(REPO_TAG, repo.name()).await?.guard();
        let devbox = DevBox::new(guard.clone(), repo.clone());
        if let Err(error) = start(&devbox, sidecars).await {
            return Err(match guard.destroy().await {
                Ok(_) => error.context("the box did not start, and was ended"),
                Err(leak) => error.context(format!("the box did not start ({leak})")),
            });
        }
        guard.keep();
        self.0.created.lock().insert(devbox.id().into());
        Ok(self.remember(devbox))
    }

    /// The box with this id, after a fresh check that it is this registry's.
    pub async fn get(&self, id: &str) -> Result<DevBox> {
        let devbox = self.find(id).await?;
        ensure!(
            devbox.repo().is_declared(),
            "sandbox {id} is a box `{}`, which `{}` no longer declares; it can only be ended",
            devbox.repo().name(),
            self.registry().name
        );
        Ok(devbox)
    }

    /// Like [`get`](Self::get), also for a box whose kind is no longer declared.
    pub(crate) async fn find(&self, id: &str) -> Result<DevBox> {
        let known = self.0.boxes.lock().get(id).cloned();
        match known {
            Some(devbox) => Ok(devbox.sandbox().recheck().await.map(|()| devbox)?),
            None => Ok(self.remember(self.adopt(self.0.runtime.connect(id).await?)?)),
        }
    }

    /// The registry's running boxes, newest first, whichever process created them.
    ///
    /// That includes boxes of a kind that has since been renamed or removed.
    pub async fn list(&self) -> Result<Vec<DevBox>> {
        let sandboxes = self.0.runtime.find().all().await?;
        Ok(sandboxes.into_iter().filter_map(|sandbox| self.adopt(sandbox).ok()).collect())
    }

    /// Saves the changes to each of a box's sources as a patch on this machine. It applies nothing.
    ///
    /// Patches are kept for 14 days, and within 1 GiB in all.
    pub async fn export_changes(&self, id: &str) -> Result<Exported> {
        self.0.patches.save(&self.get(id).await?, Occasion::Export).await
    }

    /// Has a known box's changes saved once it has been quiet for a minute.
    pub(crate) fn note_use(&self, id: &str) {
        let Some(devbox) = self.0.boxes.lock().get(id).cloned() else { return };
        let time_left = time_left(self.0.runtime.clone(), devbox.sandbox().clone());
        self.0.patches.note_use(devbox, time_left);
    }

    /// Saves a box's changes, runs its terminate hooks and ends it, even if those steps fail or the
    /// future is dropped.
    ///
    /// If this process dies during them, the box ends by itself once their time is up. A box that
    /// has ended already is a success.
    pub async fn terminate(&self, id: &str) -> Result<()> {
        self.kill(id, true).await.map(drop)
    }

    /// Like [`terminate`](Self::terminate), and returns what was saved. Without `force`, a box whose
    /// changes cannot be saved runs on.
    pub(crate) async fn kill(&self, id: &str, force: bool) -> Result<Exported> {
        let devbox = noting("Modal to answer", self.find(id)).await?;
        let saved = if force { None } else { Some(save_first(&devbox, &self.0.patches).await?) };
        let guard = devbox.sandbox().clone().guard();
        let _only_one_caller = devbox.0.stopping.lock().await;
        let (exported, failures) = stop(&devbox, &self.0.patches, saved).await;
        noting("Modal to confirm that the box has ended", guard.destroy()).await?;
        self.0.boxes.lock().remove(id);
        self.0.created.lock().remove(id);
        combine(failures)
            .with_context(|| format!("sandbox {id} was terminated, but not cleanly"))?;
        Ok(exported)
    }

    /// Terminates the boxes that this engine created, and no others.
    pub async fn terminate_created(&self) -> Result<()> {
        self.kill_all(self.created(), true).await
    }

    /// The ids of the boxes that this engine created and has not terminated.
    pub(crate) fn created(&self) -> Vec<String> {
        self.0.created.lock().iter().cloned().collect()
    }

    /// Like [`kill`](Self::kill), for many boxes. It passes over a box that is not this registry's,
    /// or that Modal has forgotten.
    pub(crate) async fn kill_all(&self, ids: Vec<String>, force: bool) -> Result<()> {
        let end = |id: String| async move {
            let result = self.kill(&id, force).await.map(drop);
            if result.as_ref().is_err_and(anyhow::Error::is::<Spared>) {
                return result;
            }
            match result.as_ref().map_err(anyhow::Error::downcast_ref) {
                Err(Some(Error::NotFound(_) | Error::ForeignSandbox { .. })) => Ok(()),
                // The check before the hooks may be what failed, and this persists.
                Err(Some(_)) => Ok(self.0.runtime.destroy(&id).await.map(drop)?).and(result),
                _ => result,
            }
        };
        let results = join_all(ids.into_iter().map(end)).await;
        combine(results.into_iter().filter_map(Result::err).collect())
    }

    /// Saves the changes that were waiting for a quiet minute, and waits until each box whose start
    /// or end was interrupted has ended. Call it before exiting.
    pub async fn close(&self) -> Result<()> {
        self.save_used().await;
        Ok(noting("Modal to finish cleaning up", self.0.runtime.close()).await?)
    }

    /// Saves the changes that are waiting for a quiet minute.
    pub(crate) async fn save_used(&self) {
        let boxes: Vec<_> = self.0.boxes.lock().values().cloned().collect();
        let saves: Vec<_> = boxes.iter().map(|it| self.0.patches.save_if_used(it)).collect();
        noting("the changes to be saved", join_all(saves)).await;
    }

    /// Logs in to Modal in the background, so that the first request need not wait for that.
    pub(crate) fn warm_up(&self) {
        let client = self.0.runtime.app().client().clone();
        // A failure comes again with the first request, which reports it.
        tokio::spawn(async move { client.authenticate().await });
    }

    async fn sidecars(&self, repo: &Repo) -> Result<Vec<(String, SidecarOptions)>> {
        let mut builds = Vec::new();
        for layer in &repo.layers {
            let Some(sidecar) = &layer.sidecar else { continue };
            builds.push(async move {
                let image = sidecar.image.build(self.0.runtime.app()).await?;
                let options = SidecarOptions::new(image).command(&sidecar.command);
                Ok((layer.name.clone(), options.secrets(sidecar.secrets.clone())))
            });
        }
        try_join_all(builds).await
    }

    fn adopt(&self, sandbox: OwnedSandbox) -> Result<DevBox> {
        let name = sandbox.labels().get(REPO_TAG);
        let name = name.with_context(|| format!("sandbox {} is not a dev-box", sandbox.id()))?;
        let repo = self.registry().find(name).map_or_else(|_| Repo::new(name).into(), Arc::clone);
        Ok(DevBox::new(sandbox, repo))
    }

    /// Returns the one handle of this box, which is an earlier one if two callers raced.
    fn remember(&self, devbox: DevBox) -> DevBox {
        let mut boxes = self.0.boxes.lock();
        if boxes.len() == boxes.capacity() {
            boxes.retain(|_, known| known.0.known_since.elapsed() < MAX_LIFETIME);
            let kept = boxes.len();
            boxes.reserve(kept);
            self.0.created.lock().retain(|id| boxes.contains_key(id) || id == devbox.id());
        }
        boxes.entry(devbox.id().into()).or_insert(devbox).clone()
    }
}

async fn start(devbox: &DevBox, sidecars: Vec<(String, SidecarOptions)>) -> Result<()> {
    let sandbox = devbox.sandbox();
    let sidecars: Vec<_> =
        sidecars.iter().map(|(name, it)| sandbox.start_sidecar(name, it.clone())).collect();
    let sidecars = async { try_join_all(sidecars).await.context("cannot start a sidecar") };
    // It also finds out whether the sandbox booted, and opens the connection that commands will use.
    let prepare =
        async { Ok(sandbox.helper_script(include_str!("prepare.sh")).output().await?.check()?) };
    tokio::try_join!(sidecars, prepare, devbox.update_sources(), devbox.urls())?;
    for layer in &devbox.repo().layers {
        for hook in &layer.on_start {
            hook.call("start", devbox, layer).await?;
        }
    }
    let sources = devbox.repo().source_layers();
    let marks: Vec<_> = sources.iter().map(|(_, it)| changes::mark(sandbox, it)).collect();
    for ((_, directory), marked) in sources.iter().zip(join_all(marks).await) {
        // A box that cannot have this is still of use.
        if let Err(error) = marked {
            tell(&format!("warning: the changes in {directory} will not be saved: {error:#}"));
        }
    }
    Ok(())
}

/// Of a box that another process created, only a listing tells this.
async fn time_left(runtime: Runtime, sandbox: OwnedSandbox) -> Option<Duration> {
    if let Some(known) = sandbox.time_left() {
        return Some(known);
    }
    runtime.find().all().await.ok()?.iter().find(|it| it.id() == sandbox.id())?.time_left()
}

/// Marks the error of a failed save, after which the box was left running.
#[derive(Debug, thiserror::Error)]
#[error(
    "the box still runs, until its idle timeout, so that its changes are not lost; mend the cause \
     and end {0} again, or use force to give them up"
)]
struct Spared(String);

/// An error means that the box has to stay.
async fn save_first(devbox: &DevBox, patches: &Patches) -> Result<Exported> {
    let saved = noting("the changes to be saved", patches.save_and_tell(devbox)).await;
    if saved.is_err()
        && matches!(noting("Modal to answer", devbox.sandbox().poll()).await, Ok(Some(_)))
    {
        return Ok(Exported::default());
    }
    saved.with_context(|| Spared(devbox.id().into()))
}

/// Saves the changes of a box that still runs unless they are `saved`, runs every terminate hook, and
/// returns the failures.
async fn stop(
    devbox: &DevBox,
    patches: &Patches,
    saved: Option<Exported>,
) -> (Exported, Vec<anyhow::Error>) {
    let (repo, sandbox, mut failures) = (devbox.repo(), devbox.sandbox(), Vec::new());
    let for_hooks = (repo.hook_timeout + REPORT_GRACE) * repo.terminate_hooks().count() as u32;
    let has_to_save = saved.is_none() && repo.sources().next().is_some();
    // A save is a patch, and perhaps an archive.
    let allowance = for_hooks + if has_to_save { 2 * changes::TIMEOUT } else { Duration::ZERO };
    let mut exported = saved.unwrap_or_default();
    if allowance.is_zero() {
        return (exported, failures);
    }
    // This process may be killed meanwhile, as MCP clients do to a server that is slow.
    let limit = async { tokio::join!(sandbox.poll(), end_after(sandbox, allowance)) };
    let (end, timer) = noting("Modal to answer", limit).await;
    if matches!(end, Ok(Some(_))) {
        return (exported, failures);
    }
    failures.extend(timer.context("cannot set the box's time limit for its hooks").err());
    if has_to_save {
        match noting("the changes to be saved", patches.save_and_tell(devbox)).await {
            Ok(saved) => exported = saved,
            Err(error) => failures.push(error),
        }
    }
    for (layer, hook) in repo.terminate_hooks() {
        failures.extend(
            noting("the terminate hooks", hook.call("terminate", devbox, layer)).await.err(),
        );
    }
    (exported, failures)
}

fn combine(failures: Vec<anyhow::Error>) -> Result<()> {
    let lines: Vec<_> = failures.iter().map(|failure| format!("{failure:#}")).collect();
    if lines.is_empty() { Ok(()) } else { Err(anyhow!(lines.join("\n"))) }
}

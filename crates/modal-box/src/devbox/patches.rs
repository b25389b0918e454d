//! Saves the changes of boxes on this machine, so that an agent's work outlives its box.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use futures_util::{FutureExt, future::join_all};
use modal_client::Error;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    DevBox,
    archive::{Archive, archive},
    capture::Captured,
    changes::{self, GitFailed, NoBaseline, Patch},
};
use crate::{
    files::{blocking, found, make_private_directory, store_from},
    home,
    saved::Saved,
    waiting::tell,
};

/// How long a box goes unused before its changes are saved.
const QUIET: Duration = Duration::from_mins(1);
/// How long a box that is never quiet goes between saves.
const LONGEST_UNSAVED: Duration = Duration::from_mins(5);
/// How often a quiet box is tried. Each try counts as a use, so endless ones would keep it billing.
const MAX_TRIES: usize = 3;

/// The patches that were saved of one box.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Exported {
    /// The directory of each source that has changed, and the file on this machine with its patch.
    pub patches: Vec<(String, PathBuf)>,
    /// The same for the `tar` archives, which hold the changes that a patch could not.
    pub archives: Vec<(String, PathBuf)>,
    /// What the patches lack, and why.
    pub warnings: Vec<String>,
}

/// The uses of a box since its changes were last saved.
#[derive(Debug, Clone, Copy)]
pub(super) struct Unsaved {
    first: Instant,
    last: Instant,
}

/// Where patches are saved. Without a directory of its own, that is below the state directory.
#[derive(Debug, Clone)]
pub(crate) struct Patches(pub Option<PathBuf>);

/// Why a patch is saved.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    /// Someone asked. The file's name has a digest of the patch, so no later one replaces it.
    Export,
    /// It replaces the last one that was saved in this way.
    Automatic,
}

impl Patches {
    /// Where the patches are, and the archives. Each has its own room, so that large archives
    /// cannot push out the patches.
    pub fn saved(&self) -> Result<[Saved; 2]> {
        let default = || anyhow::Ok(home::saved_directory()?.join("patches"));
        let patches = self.0.clone().map_or_else(default, Ok)?;
        let directories = [patches.clone(), patches.join("archives")];
        Ok(directories.map(|directory| Saved { directory, prefix: "sb-" }))
    }

    /// Fails if no patch can be written.
    pub fn check(&self) -> Result<()> {
        let [Saved { directory, .. }, _] = self.saved()?;
        make_private_directory(&directory)?;
        let trial = tempfile::tempfile_in(&directory);
        trial.map(drop).with_context(|| format!("cannot write in {}", directory.display()))
    }

    /// Saves a patch of each source that has changed. One that fails costs no other.
    pub(super) async fn save(&self, devbox: &DevBox, occasion: Occasion) -> Result<Exported> {
        let mut is_behind = devbox.0.saving.lock().await;
        if occasion == Occasion::Automatic {
            *devbox.0.unsaved.lock() = None;
            *is_behind = true;
        }
        let sources = devbox.repo().source_layers();
        let saves: Vec<_> = (sources.iter())
            .map(|(layer, directory)| self.save_source(devbox, layer, directory, occasion))
            .collect();
        let mut exported = Exported::default();
        for ((_, directory), result) in sources.iter().zip(join_all(saves).await) {
            match result.with_context(|| format!("cannot save the changes in {directory}")) {
                Ok(Exported { patches, archives, warnings }) => {
                    exported.patches.extend(patches);
                    exported.archives.extend(archives);
                    exported.warnings.extend(warnings);
                }
                Err(error) if error.is::<NoBaseline>() => {
                    exported.warnings.push(format!("{error:#}"))
                }
                // A box that has ended has no more to save.
                Err(error) if occasion == Occasion::Automatic && has_ended(&error) => {}
                Err(error) => return Err(error),
            }
        }
        *is_behind &= occasion != Occasion::Automatic;
        Ok(exported)
    }

    /// Saves a box's changes unasked, and tells the user.
    pub(super) async fn save_and_tell(&self, devbox: &DevBox) -> Result<Exported> {
        let exported = self.save(devbox, Occasion::Automatic).await?;
        for (directory, path) in &exported.patches {
            tell(&format!("saved the changes in {directory} as {}", path.display()));
        }
        exported.warnings.iter().for_each(|it| tell(&format!("warning: {}: {it}", devbox.id())));
        for (directory, path) in &exported.archives {
            tell(&format!("saved files of {directory} as {}, for `tar -xf`", path.display()));
        }
        Ok(exported)
    }

    /// Saves the changes of a box that has been used since its last good save, or waits for that save.
    pub(super) async fn save_if_used(&self, devbox: &DevBox) {
        let is_behind = *devbox.0.saving.lock().await;
        let is_used = devbox.0.unsaved.lock().is_some();
        if (is_behind || is_used)
            && let Err(error) = self.save_and_tell(devbox).await
        {
            tell(&format!("warning: {}: {error:#}", devbox.id()));
        }
    }

    /// Has the box's changes saved once it has been quiet for a while, and before `time_left` is up.
    pub(super) fn note_use(
        &self,
        devbox: DevBox,
        time_left: impl Future<Output = Option<Duration>> + Send + 'static,
    ) {
        let (now, mut unsaved) = (Instant::now(), devbox.0.unsaved.lock());
        let earlier = *unsaved;
        *unsaved = Some(Unsaved { first: earlier.map_or(now, |it| it.first), last: now });
        drop(unsaved);
        if earlier.is_none()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let patches = self.clone();
            runtime.spawn(time_left.then(|time_left| patches.save_when_quiet(devbox, time_left)));
        }
    }

    async fn save_when_quiet(self, devbox: DevBox, time_left: Option<Duration>) {
        let quiet = QUIET.min(devbox.repo().idle_limit() / 2);
        let due = || devbox.0.unsaved.lock().map(|it| it.due(quiet, time_left));
        while let Some(due) = due().filter(|&it| it > Instant::now()) {
            sleep_until(due).await;
        }
        for _ in 0..MAX_TRIES {
            self.save_if_used(&devbox).await;
            if !*devbox.0.saving.lock().await {
                return;
            }
            sleep(quiet / 2).await;
        }
    }

    /// What the patch lacks goes into an archive. That is all of the source if Git fails.
    async fn save_source(
        &self,
        devbox: &DevBox,
        layer: &str,
        directory: &str,
        occasion: Occasion,
    ) -> Result<Exported> {
        let (mut saved, mut is_whole) = (Exported::default(), true);
        let (patch, lacking) = match changes::patch(devbox.sandbox(), directory).await {
            Ok(Patch { content, left_out }) => {
                let warning = |it| format!("the patch of {directory} lacks {it}");
                saved.warnings.extend(left_out.iter().map(warning));
                (content, left_out.into_iter().map(|it| it.path).collect())
            }
            Err(error) if error.is::<GitFailed>() => {
                saved.warnings.push(format!("{directory} has no patch: {error:#}"));
                is_whole = error.downcast_ref() == Some(&GitFailed::Lost);
                (None, vec![Vec::new()])
            }
            Err(error) => return Err(error),
        };
        let stem = format!("{}.{layer}", devbox.id());
        let store = async |place: Saved, extension, content| {
            let stem = stem.clone();
            let path = blocking(move || store(&place, &stem, extension, content, occasion)).await?;
            anyhow::Ok(path.map(|path| (directory.to_owned(), path)))
        };
        let [patches, archives] = self.saved()?;
        saved.patches.extend(store(patches, "patch", patch).await?);
        let Archive { content, complaint } = archive(devbox.sandbox(), directory, &lacking).await?;
        saved.archives.extend(store(archives, "tar", content).await?);
        is_whole &= complaint.is_none();
        saved.warnings.extend(complaint);
        // Whoever asked for an export can use a part, but a box must not end with only that.
        if is_whole || occasion == Occasion::Export {
            return Ok(saved);
        }
        let files = saved.patches.iter().chain(&saved.archives);
        let files = files.map(|(_, path)| format!("saved {}", path.display()));
        bail!(Vec::from_iter(saved.warnings.iter().cloned().chain(files)).join("; "))
    }
}

/// Returns the file's path, if there is any content. This blocks.
fn store(
    place: &Saved,
    stem: &str,
    extension: &str,
    content: Option<Captured>,
    occasion: Occasion,
) -> Result<Option<PathBuf>> {
    let automatic = place.directory.join(format!("{stem}.{extension}"));
    let Some(Captured { file, digest }) = content else {
        // The last one no longer shows the box, but it may be the only copy of deleted work.
        if occasion == Occasion::Automatic {
            let renamed = fs::rename(&automatic, automatic.with_added_extension("earlier"));
            found(renamed).with_context(|| format!("cannot rename {}", automatic.display()))?;
        }
        return Ok(None);
    };
    let path = match occasion {
        Occasion::Export => place.directory.join(format!("{stem}.{digest:.8}.{extension}")),
        Occasion::Automatic => automatic,
    };
    place.make_room()?;
    store_from(&path, file).map(|()| Some(path))
}

fn has_ended(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::SandboxGone { .. }))
}

impl Unsaved {
    /// Half of the box's `time_left` at its first use is kept for the save itself.
    fn due(self, quiet: Duration, time_left: Option<Duration>) -> Instant {
        let longest = time_left.map_or(LONGEST_UNSAVED, |it| LONGEST_UNSAVED.min(it / 2));
        (self.last + quiet).min(self.first + longest)
    }
}

#[test]
fn a_save_is_due_after_a_quiet_minute_or_five_busy_ones_and_before_the_boxs_end() {
    let first = Instant::now();
    let due = |busy, left: Option<u64>| {
        let unsaved = Unsaved { first, last: first + Duration::from_secs(busy) };
        (unsaved.due(QUIET, left.map(Duration::from_secs)) - first).as_secs()
    };
    assert_eq!([0, 100, 290].map(|busy| due(busy, None)), [60, 160, 300]);
    assert_eq!([3600, 200, 40].map(|left| due(290, Some(left))), [300, 100, 20]);
}

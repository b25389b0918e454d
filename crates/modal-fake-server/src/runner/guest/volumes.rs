//! Commits and reloads of a guest's volumes.

use std::{sync::Arc, time::Duration};

use tonic::Status;

use super::{Guest, State};
use crate::{error::failed, storage::AttachedVolume};

/// How often volumes are committed in the background. Modal's guide says every few seconds.
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

impl Guest {
    /// Commits its changes to one volume, or to all of them.
    pub async fn commit_volumes(&self, only: Option<&str>) -> Result<(), Status> {
        let volumes = match &*self.state.lock().await {
            State::Running(running) => chosen(&running.volumes, only)?,
            _ => Vec::new(),
        };
        for volume in volumes {
            volume.commit(&self.host.executor).await.map_err(failed)?;
        }
        Ok(())
    }

    /// Commits its changes to one volume or to all of them, and shows those of others.
    pub async fn reload_volumes(&self, only: Option<&str>) -> Result<(), Status> {
        let State::Running(running) = &*self.state.lock().await else { return Ok(()) };
        for volume in chosen(&running.volumes, only)? {
            volume.reload(&self.host.executor, &running.container).await.map_err(failed)?;
        }
        Ok(())
    }

    /// Commits a volume again and again, until the guest begins to end.
    pub(super) fn commit_in_background(&self, volume: Arc<AttachedVolume>) {
        let (host, stopping) = (self.host.clone(), self.stopping.clone());
        let mut alarm = host.clock.after(COMMIT_INTERVAL);
        tokio::spawn(async move {
            let mut has_warned = false;
            while let Some(_guard) = stopping.run_until_cancelled(alarm).await {
                // The next commit tries again, and the last one reports to the client.
                if let Err(error) = volume.commit(&host.executor).await
                    && !std::mem::replace(&mut has_warned, true)
                {
                    tracing::warn!("{error}");
                }
                alarm = host.clock.after_move(COMMIT_INTERVAL);
            }
        });
    }
}

/// The mounts of the volume with the id `only`, or of every volume.
fn chosen(
    volumes: &[Arc<AttachedVolume>],
    only: Option<&str>,
) -> Result<Vec<Arc<AttachedVolume>>, Status> {
    let Some(id) = only else { return Ok(volumes.to_vec()) };
    let chosen: Vec<_> = volumes.iter().filter(|it| it.mount.volume_id == id).cloned().collect();
    if chosen.is_empty() {
        return Err(Status::not_found(format!("Volume {id} is not mounted in this container")));
    }
    Ok(chosen)
}

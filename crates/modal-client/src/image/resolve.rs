//! Turns a recipe into ids, building only what this client has not built before.

use std::future::ready;

use futures_util::{
    FutureExt,
    future::{BoxFuture, try_join_all},
};

use super::{
    Base, Image,
    layer::PlannedLayer,
    logs::{self, LogSink},
    manifest::{LocalFiles, Manifest},
    mount, named,
};
use crate::{
    Error, Method, Result,
    app::AppRef,
    error::required,
    local,
    session::Session,
    session::{CacheKey, CacheSlot},
    transport::rpc,
};

/// What a sandbox is created from.
#[derive(Debug)]
pub(crate) struct Resolved {
    pub image_id: String,
    pub mount_ids: Vec<String>,
    used: UsedSlots,
}

/// The cache entries behind an image.
#[derive(Debug, Default)]
struct UsedSlots {
    slots: Vec<CacheSlot>,
    /// Whether any was filled before, and so may be out of date.
    any_cached: bool,
}

impl UsedSlots {
    fn slot(&mut self, session: &Session, key: CacheKey) -> CacheSlot {
        let slot = session.shared.images.slot(key);
        self.any_cached |= slot.id.peek().is_some();
        self.slots.push(slot.clone());
        slot
    }

    fn forget(&self, session: &Session) -> bool {
        if self.any_cached {
            session.shared.images.forget(&self.slots);
        }
        self.any_cached
    }
}

impl Resolved {
    /// For when Modal no longer knows an id. Says whether resolving again can give other ones.
    pub fn forget(&self, session: &Session) -> bool {
        self.used.forget(session)
    }
}

impl Image {
    pub(crate) async fn resolve(&self, app: &AppRef) -> Result<Resolved> {
        self.resolve_logging(app, LogSink::default()).await
    }

    pub(super) async fn resolve_logging(&self, app: &AppRef, log: LogSink) -> Result<Resolved> {
        self.check()?;
        let mut used = UsedSlots::default();
        let (image_id, mount_ids) = match self.ids(app, &log, &mut used).await {
            // A cached parent has vanished. A missing secret or volume fails in another call.
            Err(Error::NotFound(rpc))
                if rpc.method() == Method::ImageGetOrCreate && used.forget(&app.session) =>
            {
                used = UsedSlots::default();
                self.ids(app, &log, &mut used).await?
            }
            result => result?,
        };
        Ok(Resolved { image_id, mount_ids, used })
    }

    async fn ids(
        &self,
        app: &AppRef,
        log: &LogSink,
        used: &mut UsedSlots,
    ) -> Result<(String, Vec<String>)> {
        let session = &app.session;
        let start = async {
            match &self.start {
                Some(start) => named::look_up(session, start).await.map(Some),
                None => Ok(None),
            }
        };
        let (app_id, start, plans, mounts) =
            tokio::try_join!(app.id(), start, self.plans(session), scan(self.mounts.clone()))?;

        // An App lies in one environment, so its id stands for both.
        let mut key = CacheKey::of((&app_id, &start));
        let mut top: BoxFuture<'static, Result<Option<String>>> = ready(Ok(start)).boxed();
        let mut force = None;
        for mut plan in plans {
            force = plan.settings.force.or(force);
            plan.settings.force = force;
            key = CacheKey::of((key, &plan));
            let (slot, app, log) = (used.slot(session, key), app.clone(), log.clone());
            // Nothing below a cached layer is ever polled.
            let build = move || build(app, plan, top, log);
            top = async move { slot.id.get(build).await.map(Some) }.boxed();
        }
        let mounts = mounts.into_iter().map(|files| {
            let (slot, app) = (used.slot(session, CacheKey::of((&app_id, &files))), app.clone());
            async move { slot.id.get(|| async move { mount::create(&app, &files).await }).await }
        });
        let (image_id, mut mount_ids) = tokio::try_join!(top, try_join_all(mounts))?;
        if let Some(Base::Built { mount_ids: earlier, .. }) = &self.start {
            mount_ids.splice(..0, earlier.clone());
        }
        Ok((required(image_id.unwrap_or_default(), "image id")?, mount_ids))
    }

    async fn plans(&self, session: &Session) -> Result<Vec<PlannedLayer>> {
        if self.layers.is_empty() {
            return Ok(Vec::new());
        }
        let (layers, builder) = (self.layers.clone(), session.image_builder_version().await?);
        let plan = move || {
            let platform = layers[0].settings.platform.clone();
            let plans = layers.into_iter().map(|layer| layer.plan(&builder, &platform));
            Ok(plans.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
        };
        if self.layers.iter().any(|layer| layer.reads_files()) {
            local::blocking(plan).await
        } else {
            plan()
        }
    }
}

async fn scan(mounts: Vec<LocalFiles>) -> Result<Vec<Manifest>> {
    try_join_all(mounts.into_iter().map(|files| local::blocking(move || files.scan()))).await
}

async fn build(
    app: AppRef,
    plan: PlannedLayer,
    parent: BoxFuture<'static, Result<Option<String>>>,
    log: LogSink,
) -> Result<String> {
    let request = plan.request(&app, parent).await?;
    let call = app.session.call(rpc!(image_get_or_create), request);
    let reply = call.under(app.session.retry.for_creates()).send().await?;
    let image_id = required(reply.image_id, "image id")?;
    logs::await_success(&app.session, &image_id, reply.result, &log).await.map(|()| image_id)
}

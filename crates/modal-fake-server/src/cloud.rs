//! Everything that one server holds.

use std::{collections::HashMap, io, net::SocketAddr, sync::Arc};

use futures_util::future::join_all;
use parking_lot::{Mutex, MutexGuard};

use crate::{
    Commands, Error, Fault, ImageCache, Images, Script, Setup,
    auth::Auth,
    build::Bases,
    clock::Clock,
    executor::Executor,
    faults::Plan,
    grpc::Replay,
    journal::Journal,
    model::{Ending, Model},
    network::Authority,
    pull::Pulled,
    runner::Task,
    script::Scripts,
    storage::{Contents, transfers::Transfers},
    store::Store,
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pub commands: Commands,
    pub images: Images,
    pub image_cache: ImageCache,
    pub setup: Setup,
    pub faults: Vec<Fault>,
    pub scripts: Vec<Script>,
    pub has_manual_clock: bool,
    pub is_journal_off: bool,
    /// Those that exist from the start, besides the default.
    pub environments: Vec<String>,
    /// Where decrypted requests go, by domain, in place of the real server.
    pub stand_ins: HashMap<String, SocketAddr>,
}

pub(crate) struct Cloud {
    pub settings: Settings,
    /// Where the server is, such as `http://127.0.0.1:4000`.
    pub url: String,
    pub auth: Auth,
    pub clock: Arc<Clock>,
    pub faults: Arc<Plan>,
    pub journal: Arc<Journal>,
    pub replay: Replay,
    pub scripts: Scripts,
    pub store: Arc<Store>,
    pub executor: Executor,
    pub transfers: Transfers,
    pub bases: Bases,
    pub pulled: Pulled,
    model: Mutex<Model>,
    contents: Mutex<Option<Contents>>,
    authority: Mutex<Option<Arc<Authority>>>,
}

impl Cloud {
    pub fn new(settings: Settings, url: String, auth: Auth) -> Result<Arc<Self>, Error> {
        let (clock, store) = (Clock::new(settings.has_manual_clock), Arc::<Store>::default());
        Ok(Arc::new(Self {
            model: Mutex::new(new_model(&settings, &clock)?),
            executor: Executor::new(store.clone()),
            journal: Journal::new(settings.is_journal_off),
            settings,
            url,
            auth,
            clock,
            store,
            faults: Arc::default(),
            replay: Replay::default(),
            scripts: Scripts::default(),
            transfers: Transfers::default(),
            bases: Bases::default(),
            pulled: Pulled::default(),
            contents: Mutex::default(),
            authority: Mutex::default(),
        }))
    }

    pub fn model(&self) -> MutexGuard<'_, Model> {
        self.model.lock()
    }

    pub fn contents(&self) -> io::Result<Contents> {
        get_or_make(&self.contents, || Contents::new(&self.store))
    }

    pub fn authority(&self) -> io::Result<Arc<Authority>> {
        get_or_make(&self.authority, || Authority::new(&self.store).map(Arc::new))
    }

    pub async fn terminate(&self, sandbox_id: &str) -> Result<(), Error> {
        let task = self.model().sandboxes.get(sandbox_id).map(|sandbox| sandbox.task.clone());
        task.map_err(|status| Error::Invalid(status.message().into()))?
            .stop(Ending::Terminated)
            .await;
        Ok(())
    }

    /// Ends every sandbox, and forgets all but the settings, the credentials and the time.
    pub async fn reset(&self) -> Result<(), Error> {
        self.faults.clear();
        self.scripts.clear();
        let fresh = new_model(&self.settings, &self.clock)?;
        let old = std::mem::replace(&mut *self.model(), fresh);
        stop_all(old.sandboxes.running().map(|it| it.task.clone()).collect(), Ending::Terminated)
            .await;
        self.contents.lock().take();
        self.replay.clear();
        self.journal.clear();
        self.seed().await
    }

    /// Adds what the server was told to start with.
    pub async fn seed(&self) -> Result<(), Error> {
        let Settings { setup, faults, scripts, .. } = &self.settings;
        setup.apply(self).await?;
        faults.iter().try_for_each(|fault| self.faults.add(fault.clone()))?;
        scripts.iter().try_for_each(|script| self.scripts.add(script.clone()))
    }
}

impl std::fmt::Debug for Cloud {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cloud").field("url", &self.url).finish_non_exhaustive()
    }
}

pub(crate) async fn stop_all(tasks: Vec<Arc<Task>>, ending: Ending) {
    join_all(tasks.iter().map(|task| task.stop(ending.clone()))).await;
}

fn new_model(settings: &Settings, clock: &Clock) -> Result<Model, Error> {
    let mut model = Model::new(clock.now());
    for name in &settings.environments {
        if model.environment(name).is_err() {
            model
                .create_environment(name, clock.now())
                .map_err(|it| Error::Invalid(it.message().into()))?;
        }
    }
    Ok(model)
}

fn get_or_make<T: Clone>(
    slot: &Mutex<Option<T>>,
    make: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    match &mut *slot.lock() {
        Some(value) => Ok(value.clone()),
        empty => Ok(empty.insert(make()?).clone()),
    }
}

//! One sequence, played against a fake of its own.

use std::{collections::HashSet, time::Duration};

use anyhow::Result;
use futures_util::future::join_all;
use modal_client::{
    CREATE_TAG, Client, Deadlines, Error, Lifetime, Owner, RetryPolicy, Runtime, SandboxOptions,
    Stray,
};
use modal_fake_server::FakeModal;

use super::{
    Property, Tally, audit,
    plan::{Plan, Step, TENANTS, Trouble},
    property::Violations,
    reference::{Fate, Known, Reference},
};
use crate::rig::{self, OWNER_TAG};

/// How long a call that hangs holds a sequence up. A create gets 10 times that.
const REQUEST_TIMEOUT: Duration = Duration::from_millis(500);

pub struct World {
    pub fake: FakeModal,
    pub runtimes: Vec<Runtime>,
    pub reference: Reference,
    pub violations: Violations,
    pub tally: Tally,
    quirks: Vec<Trouble>,
    outsider: Client,
}

pub async fn play(plan: &Plan) -> Result<(Violations, Tally)> {
    let mut world = World::start(plan).await?;
    for step in &plan.steps {
        let result = world.step(step).await;
        world.violations.check(Property::Progress, result.is_ok(), (step, result));
    }
    world.close(plan.closing.as_slice()).await?;
    let journal = world.fake.journal();
    audit::journal(&journal, &world.reference, &mut world.violations);
    world.tally.calls = journal.len();
    Ok((world.violations, world.tally))
}

impl World {
    async fn start(plan: &Plan) -> Result<Self> {
        let fake = rig::scripted_fake().await?;
        let retry = RetryPolicy { request_timeout: REQUEST_TIMEOUT, ..rig::quick_retries() };
        let client = rig::quick_client(&fake).retry(retry);
        let deadlines = Deadlines { poll_interval: Duration::from_millis(5), ..Default::default() };
        let mut runtimes = Vec::new();
        for (tenant, backend) in TENANTS.iter().zip(plan.backends) {
            let runtime = Runtime::builder(
                client.clone().backend(backend).build()?,
                tenant.app,
                Owner::new(tenant.owner)?,
                Lifetime::from_secs(tenant.lifetime_secs)?,
            );
            runtimes.push(runtime.create_app_if_missing().deadlines(deadlines).build()?);
        }
        let (reference, violations, tally) = Default::default();
        let (quirks, outsider) = (plan.quirks.clone(), client.build()?);
        let world = Self { fake, runtimes, reference, violations, tally, quirks, outsider };
        world.arm(&world.quirks)?;
        Ok(world)
    }

    async fn step(&mut self, step: &Step) -> Result<()> {
        match step {
            Step::Call { tenant, op, troubles, cancel_ms } => {
                self.arm(troubles)?;
                let limit = cancel_ms.map_or(Duration::MAX, Duration::from_millis);
                match tokio::time::timeout(limit, self.call(*tenant, op)).await {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => self.failed(troubles, &error),
                    Err(_) => self.tally.cancelled += 1,
                }
                self.tally.operations += 1;
                self.disarm()?;
            }
            Step::OutsiderCreates { pool } => {
                let app = self.outsider.app(TENANTS[0].app).create_if_missing();
                let options = SandboxOptions::new().tag("pool", pool.to_string());
                let id = app.create_sandbox(Lifetime::MAX, options).await?.id().into();
                let known = Known { id, owner: None, pool: *pool, handle: None, fate: Fate::Kept };
                self.reference.sandboxes.push(known);
            }
            Step::OutsiderTakes(index) => {
                // No check of an owner could be proof against a change that comes just after it.
                if let Some(known) = self.reference.pick(index).filter(|it| it.fate == Fate::Kept) {
                    let tags = [(OWNER_TAG, "eve".into()), ("pool", known.pool.to_string())];
                    match self.outsider.sandbox(&known.id)?.set_tags(tags).await {
                        Ok(()) => known.owner = None,
                        Err(_) if !self.fake.running().iter().any(|it| it.id == known.id) => {}
                        Err(error) => return Err(error.into()),
                    }
                }
            }
            Step::OutsiderTerminates(index) => {
                if let Some(known) = self.reference.pick(index) {
                    self.fake.terminate(&known.id).await?;
                }
            }
            Step::AdvanceClock { secs } => {
                self.fake.advance_clock(Duration::from_secs(*secs)).await;
            }
        }
        Ok(())
    }

    async fn close(&mut self, troubles: &[Trouble]) -> Result<()> {
        self.arm(troubles)?;
        let mut reported = Vec::new();
        for result in join_all(self.runtimes.iter().map(Runtime::close)).await {
            if let Err(error) = rig::without_unanswered(result) {
                self.failed(troubles, &error);
                if let Error::Leaked(unconfirmed) = error {
                    reported.extend(unconfirmed.into_iter().map(|it| it.sandbox));
                }
            }
        }
        for sandbox in self.fake.sandboxes() {
            let fate = self.reference.by_id(&sandbox.id).map(|known| known.fate);
            let mark = sandbox.tags.get(CREATE_TAG).cloned().unwrap_or_default();
            let names = [Stray::Id(sandbox.id.clone()), Stray::Tagged(mark)];
            let is_accounted_for = fate.is_some_and(|fate| fate != Fate::MustEnd)
                || names.iter().any(|name| reported.contains(name));
            let holds = !sandbox.running || is_accounted_for;
            self.violations.check(Property::NoLeak, holds, (fate, &sandbox));
            self.tally.strays += usize::from(fate.is_none());
        }
        self.disarm()
    }

    pub fn running(&self) -> HashSet<String> {
        self.fake.running().into_iter().map(|sandbox| sandbox.id).collect()
    }

    pub fn has_quirk(&self, kind: &str) -> bool {
        self.quirks.iter().any(|quirk| quirk.fault["kind"] == kind)
    }

    fn failed(&mut self, troubles: &[Trouble], error: &Error) {
        let has_cause = troubles.iter().any(|trouble| trouble.is_fatal);
        self.violations.check(Property::Progress, has_cause, error);
    }

    fn arm(&self, troubles: &[Trouble]) -> Result<()> {
        troubles.iter().try_for_each(|trouble| rig::add_fault(&self.fake, trouble.fault.clone()))
    }

    fn disarm(&mut self) -> Result<()> {
        let faults = self.fake.faults().into_iter().skip(self.quirks.len());
        self.tally.faults += faults.map(|fault| fault.fired as usize).sum::<usize>();
        self.fake.clear_faults();
        self.arm(&self.quirks)
    }
}

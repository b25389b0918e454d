//! Seeded sequences of syncs and downloads against a reference model, with changes on both sides
//! in the middle of them, second runs, signals and lost records.
//!
//! `SYNC_SEEDS=0..2000 cargo test --test cli model::holds` plays more of them, or just one.

mod edit;
mod mutants;
mod plan;
mod play;
mod reference;
mod stage;

use std::{cell::RefCell, env, ops::Range};

use futures_util::future::join_all;
use modal_fake_server::FakeModal;

use self::{plan::Plan, stage::Stage};
use crate::support::World;

const SEEDS: &str = "SYNC_SEEDS";
const QUICK_SHARE: Range<u64> = 0..80;
/// Sequences mostly wait, for the sandbox or for the next second.
const SANDBOXES: usize = 4;

#[tokio::test]
async fn holds() {
    let seeds = env::var(SEEDS).map_or(QUICK_SHARE, |text| {
        let (start, end) = text.split_once("..").unwrap();
        start.parse().unwrap()..end.parse().unwrap()
    });
    let world = World::with(FakeModal::builder().without_journal()).await;
    let unplayed = RefCell::new(seeds.clone());
    let next = || unplayed.borrow_mut().next();
    let worker = async |_| {
        let mut gates = 0;
        // The fake keeps every command of a sandbox, so none serves for long.
        while !unplayed.borrow().is_empty() {
            let mut stage = Stage::new(&world).await;
            for seed in std::iter::from_fn(next).take(50) {
                let plan = Plan::new(seed);
                let played = play::play(&mut stage, &plan).await;
                gates += played.unwrap_or_else(|it| panic!("seed {seed} broke {it:#}\n{plan:?}"));
            }
            stage.sandbox.terminate().await.unwrap();
        }
        gates
    };
    let gates: usize = join_all((0..SANDBOXES).map(worker)).await.into_iter().sum();
    let count = seeds.count();
    println!("{count} sequences held, with {gates} disturbances in the middle of the work");
    assert!(count < 50 || gates > count / 3, "too few gates were reached");
}

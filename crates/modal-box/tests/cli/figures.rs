//! Round trips, bytes and memory. With `--nocapture` each test prints what it counted.

use std::{process::Stdio, time::Duration};

use modal_fake_server::{Fault, round_trips};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    patience,
    support::{World, finish, noise},
};

/// With the code of a release build, which is some 18 MiB, that makes 50 MiB.
const MAX_DATA_KIB: u32 = 32 << 10;

/// Runs under a delay, so that calls which are made together overlap.
pub async fn trips(world: &World, arguments: &[&str], delay: Duration) -> usize {
    world.fake.clear_journal();
    world.fault(Fault::delay("*", delay));
    world.run(arguments).await.ok();
    world.fake.clear_faults();
    let calls = world.fake.journal();
    let trips = round_trips(&calls);
    println!("{arguments:?}: {trips} round trips in the journal, {} calls", calls.len());
    trips
}

/// The count is `usize::MAX` unless every command was started before any was read.
async fn trips_with_an_early_start(world: &World, arguments: &[&str], delay: Duration) -> usize {
    let count = trips(world, arguments, delay).await;
    let start_of = |method| Vec::from_iter(world.fake.calls(method).iter().map(|it| it.start_ms));
    let first_read = start_of("TaskExecStdioRead")[0];
    let is_early = start_of("TaskExecStart").iter().all(|&start| start < first_read);
    if is_early { count } else { usize::MAX }
}

#[tokio::test]
async fn a_one_shot_run_takes_at_most_8_round_trips() {
    let count = patience::round_trips(8, async |delay| {
        let world = World::new().await;
        world.write("a", "1");
        trips_with_an_early_start(&world, &["run", "--", "cat", "a"], delay).await
    });
    assert!(count.await <= 8);
}

#[tokio::test]
async fn a_run_on_a_lease_takes_at_most_5_after_an_edit_or_a_new_file() {
    for name in ["a", "b"] {
        let count = patience::round_trips(5, async |delay| {
            let world = World::with_lease().await;
            world.write("a", "1");
            world.synced("true").await.ok();
            world.write(name, "22");
            let run = ["run", "--id=box", "--", "grep", "22", name];
            trips_with_an_early_start(&world, &run, delay).await
        });
        assert!(count.await <= 5);
    }
}

#[tokio::test]
async fn a_directory_is_copied_from_a_lease_in_4() {
    let count = patience::round_trips(4, async |delay| {
        let world = World::with_lease().await;
        world.remote("mkdir d; touch d/a").await;
        let count = trips(&world, &["cp", "box:d", "."], delay).await;
        assert_eq!(world.read("d/a"), "");
        count
    });
    assert!(count.await <= 4);
}

#[tokio::test]
async fn one_edit_among_20_000_files_costs_under_a_hundredth_of_the_first_sync() {
    let world = World::with_lease().await;
    for number in 0..20_000 {
        world.write(format!("d{}/f{number}.txt", number / 100), format!("file {number}\n"));
    }
    let bytes = async |word, files| {
        world.fake.clear_journal();
        let run = ["run", "--id=box", "--timing-json", "--", "grep", word, "d7/f700.txt"];
        assert_eq!(world.run(&run).await.files_sent(), files);
        world.fake.journal().iter().map(|call| call.bytes_in + call.bytes_out).sum::<u64>()
    };
    let first = bytes("file", 20_000).await;
    world.write("d7/f700.txt", "edited\n");
    let second = bytes("edited", 1).await;
    println!("first sync: {first} bytes; after one edit: {second}");
    assert!(second * 100 < first);
}

#[tokio::test]
#[ignore = "moves 2 GiB"]
async fn endurance_a_gibibyte_passes_through_cat_in_little_memory() {
    assert!(peak_kib_through_cat(&["run", "--no-sync", "--", "cat"]).await < MAX_DATA_KIB);
}

#[tokio::test]
#[ignore = "moves 2 GiB"]
async fn endurance_the_embedded_fake_stays_within_that_too() {
    let peak = peak_kib_through_cat(&["run", "--local", "--no-sync", "--", "cat"]).await;
    assert!(peak < MAX_DATA_KIB);
}

async fn peak_kib_through_cat(arguments: &[&str]) -> u32 {
    const BLOCKS: u32 = 1024;
    let world = World::new().await;
    let mut command = world.modalbox(arguments);
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let noise = noise((1 << 20) + BLOCKS as usize);
    let blocks = || noise.windows(1 << 20).take(BLOCKS as usize);
    let write = async {
        for block in blocks() {
            input.write_all(block).await.unwrap();
        }
    };
    let read = async {
        let mut received = vec![0; 1 << 20];
        for block in blocks() {
            output.read_exact(&mut received).await.unwrap();
            assert!(received == block);
        }
    };
    tokio::join!(write, read);
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id().unwrap())).unwrap();
    let kib = |field| -> u32 {
        status.split(field).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    };
    // The code of a debug build is some 40 MiB by itself.
    let peak = kib("VmHWM:") - kib("RssFile:");
    println!("{arguments:?}: {peak} KiB at the peak, besides code");
    drop(input);
    assert_eq!(output.read(&mut [0]).await.unwrap(), 0);
    finish(child).await.ok();
    peak
}

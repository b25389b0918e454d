//! The sandboxes that are too new for a listing to be trusted to show them.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

const LONGEST_LISTING_LAG: Duration = Duration::from_secs(120);

/// The time of each launch, by the sandbox's id.
#[derive(Debug, Default)]
pub(super) struct RecentLaunches(Mutex<HashMap<String, Instant>>);

impl RecentLaunches {
    pub fn add(&self, id: &str) {
        let mut launches = self.0.lock();
        // Pruning only when the table is full keeps the cost per launch constant.
        if launches.len() == launches.capacity() {
            launches.retain(|_, at| is_recent(*at));
            let kept = launches.len();
            launches.reserve(kept);
        }
        launches.insert(id.into(), Instant::now());
    }

    pub fn remove(&self, id: &str) {
        self.0.lock().remove(id);
    }

    pub fn contains(&self, id: &str) -> bool {
        self.0.lock().contains_key(id)
    }

    pub fn ids(&self) -> Vec<String> {
        self.0.lock().iter().filter(|(_, at)| is_recent(**at)).map(|(id, _)| id.clone()).collect()
    }
}

fn is_recent(launched: Instant) -> bool {
    launched.elapsed() < LONGEST_LISTING_LAG
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn old_launches_are_forgotten_and_take_no_room() {
        let recent = RecentLaunches::default();
        for number in 0..1000 {
            recent.add(&number.to_string());
            tokio::time::advance(LONGEST_LISTING_LAG / 4).await;
        }
        recent.remove("998");
        let mut ids = recent.ids();
        ids.sort();
        assert_eq!(ids, ["997", "999"]);
        assert!(recent.0.lock().len() < 16);
    }
}

//! Turns a log's entries into lines, though a line may come in parts with others between them.

use std::{collections::HashMap, sync::Arc};

use super::{Entry, Origin};

#[derive(Default)]
pub(crate) struct Lines {
    unfinished: HashMap<Arc<Origin>, Entry>,
}

impl Lines {
    /// Returns the lines that this entry completes.
    pub fn push(&mut self, entry: &Entry) -> Vec<Entry> {
        let mut lines = entry.split_lines();
        if let Some(first) = lines.first_mut()
            && let Some(mut start) = self.unfinished.remove(&entry.origin)
        {
            start.text.push_str(&first.text);
            first.text = start.text;
        }
        if let Some(last) = lines.pop_if(|line| !line.text.ends_with('\n')) {
            self.unfinished.insert(entry.origin.clone(), last);
        }
        lines
    }

    /// Takes the lines that have no end yet.
    pub fn finish(&mut self) -> Vec<Entry> {
        self.unfinished.drain().map(|(_, line)| line).collect()
    }
}

impl Entry {
    /// Its text, cut after each line end.
    pub fn split_lines(&self) -> Vec<Self> {
        let part =
            |text: &str| Self { origin: self.origin.clone(), time: self.time, text: text.into() };
        self.text.split_inclusive('\n').map(part).collect()
    }
}

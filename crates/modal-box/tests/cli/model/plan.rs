//! What happens in one sequence. The seed alone decides that.

use super::{
    edit::{Action, Edit, Editor, OUTSIDE},
    stage::Gate,
};

/// The tools of a sync, each with how many of its calls are worth holding up.
const SYNC_TOOLS: [(&str, u32); 9] = [
    ("stat", 7),
    ("stat", 7),
    ("gzip", 1),
    ("gzip", 1),
    ("tar", 1),
    ("tar", 1),
    ("sha256sum", 3),
    ("rm", 2),
    ("mv", 4),
];
const DOWNLOAD_TOOLS: [(&str, u32); 2] = [("find", 1), ("tar", 1)];

#[derive(Debug)]
pub struct Plan {
    /// The tree of the first sync, which is quiet.
    pub start: Vec<Edit>,
    pub rounds: Vec<Round>,
}

#[derive(Debug)]
pub struct Round {
    pub before: Changes,
    pub loses: Option<Record>,
    pub after_scan: Vec<Edit>,
    /// Whether another run scans later, and syncs first.
    pub is_overtaken: bool,
    pub during_sync: Option<Disturbance>,
    /// The command that runs after the sync, and the edits here meanwhile. A download follows.
    pub command: Option<Changes>,
    pub during_download: Option<Disturbance>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Record {
    Ledger,
    Sandbox,
}

#[derive(Debug, Default)]
pub struct Changes {
    pub here: Vec<Edit>,
    pub there: Vec<Edit>,
}

#[derive(Debug)]
pub enum Disturbance {
    /// A signal comes once the work has been woken this often.
    Signal {
        wakes: u32,
    },
    AtGate {
        gate: Gate,
        changes: Changes,
        then: Event,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Event {
    Nothing,
    Signal,
    SecondRun,
    LostLedger,
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        let editor = &mut Editor::new(seed);
        // With both records lost, nobody can know what a sync put there.
        let losable = if editor.one_in(4) { Record::Sandbox } else { Record::Ledger };
        let start = (0..5).map(|_| editor.edit()).collect();
        let rounds = (0..editor.rng.usize(1..=2)).map(|_| Round::new(editor, losable)).collect();
        Self { start, rounds }
    }
}

impl Round {
    fn new(editor: &mut Editor, losable: Record) -> Self {
        let mut events = vec![Event::Nothing, Event::Nothing, Event::Signal, Event::SecondRun];
        events.push(if losable == Record::Ledger { Event::LostLedger } else { Event::Signal });
        let during_download = editor.one_in(2).then(|| {
            let mut it = Disturbance::new(editor, &DOWNLOAD_TOOLS, &events[..3]);
            if let Disturbance::AtGate { changes, .. } = &mut it {
                changes.there.clear();
            }
            it
        });
        let before = Changes { here: editor.edits(5), there: editor.edits(2) };
        let mut during_sync =
            (!editor.one_in(4)).then(|| Disturbance::new(editor, &SYNC_TOOLS, &events));
        // Like a watcher, the sandbox often changes just what the sync is bringing.
        if let Some(Disturbance::AtGate { changes, .. }) = &mut during_sync {
            for (edit, synced) in changes.there.iter_mut().zip(before.here.iter().rev()) {
                if editor.one_in(2) {
                    edit.path.clone_from(&synced.path);
                }
            }
        }
        Self {
            before,
            loses: editor.one_in(5).then_some(losable),
            after_scan: if editor.one_in(2) { editor.edits(2) } else { Vec::new() },
            is_overtaken: editor.one_in(10),
            during_sync,
            command: (editor.one_in(2))
                .then(|| Changes { here: editor.edits(3), there: editor.edits(4) }),
            during_download,
        }
    }
}

impl Disturbance {
    fn new(editor: &mut Editor, tools: &[(&'static str, u32)], events: &[Event]) -> Self {
        if editor.one_in(8) {
            return Self::Signal { wakes: editor.rng.u32(..25) };
        }
        let &(tool, calls) = editor.rng.choice(tools).unwrap();
        let (skip, when) =
            (editor.rng.u32(..calls), editor.rng.choice(["before", "after"]).unwrap());
        let mut there = editor.edits(3);
        // A shell has to check a path and use it in two steps. Between them, a link to a directory
        // would lead it astray, and a FIFO would hold it until the sync's timeout.
        if (tool, when) != ("gzip", "before") {
            there.retain(|edit| match &edit.action {
                Action::Link(target) => target != OUTSIDE,
                action => !matches!(action, Action::Fifo),
            });
        }
        let changes = Changes { here: editor.edits(2), there };
        Self::AtGate {
            gate: Gate { tool, skip, when },
            changes,
            then: *editor.rng.choice(events).unwrap(),
        }
    }
}

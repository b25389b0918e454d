//! The sessions of clients from before the protocol of 2026-07-28, which has none.
//!
//! The server needs nothing from a client's handshake. So a session that is no longer in memory,
//! after a restart or past the cap, simply begins again under its old id.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::HeaderMap;
use parking_lot::Mutex;
use rmcp::{
    model::{InitializeRequestParams, ProtocolVersion},
    transport::streamable_http_server::session::{
        SessionManager, SessionState, SessionStore, SessionStoreError, local::LocalSessionManager,
    },
};

pub const SESSION_HEADER: &str = "mcp-session-id";
/// Each takes about 60 kB.
pub const MAX_SESSIONS: usize = 256;
/// How many of the sessions that their clients have deleted are remembered as ended.
const MAX_DELETED: usize = 4096;
/// Longer than any call, since a session's end cancels its calls.
const IDLE_LIMIT: Duration = Duration::from_hours(24);

pub struct Sessions {
    manager: Arc<LocalSessionManager>,
    activity: Mutex<HashMap<String, Activity>>,
    deleted: Mutex<VecDeque<String>>,
}

struct Activity {
    last_request: Instant,
    /// Each open response holds a clone.
    responses: InUse,
}

/// Keeps a session from being closed as idle.
#[derive(Clone, Default)]
pub struct InUse(Arc<()>);

impl Sessions {
    pub fn new() -> Self {
        let mut manager = LocalSessionManager::default();
        manager.session_config.keep_alive = Some(IDLE_LIMIT);
        Self { manager: manager.into(), activity: Mutex::default(), deleted: Mutex::default() }
    }

    pub fn manager(&self) -> Arc<LocalSessionManager> {
        self.manager.clone()
    }

    /// Marks the session that `headers` name as in use, if they name one that can exist.
    pub fn hold(&self, headers: &HeaderMap) -> Option<InUse> {
        let id = headers.get(SESSION_HEADER)?.to_str().ok().filter(|id| self.can_resume(id))?;
        let (mut all, now) = (self.activity.lock(), Instant::now());
        let fresh = || Activity { last_request: now, responses: InUse::default() };
        let activity = all.entry(id.into()).or_insert_with(fresh);
        activity.last_request = now;
        Some(activity.responses.clone())
    }

    /// Closes the sessions that have been idle longest, until the rest are within the cap.
    pub async fn close_excess(&self) {
        while let Some(id) = self.take_excess() {
            // It fails only for a session that has ended by itself.
            let _ = self.manager.close_session(&id.into()).await;
        }
    }

    fn take_excess(&self) -> Option<String> {
        let mut all = self.activity.lock();
        if all.len() <= MAX_SESSIONS {
            return None;
        }
        let idle = all.iter().filter(|(_, it)| Arc::strong_count(&it.responses.0) == 1);
        let id = idle.min_by_key(|(_, it)| it.last_request)?.0.clone();
        all.remove(&id).map(|_| id)
    }

    /// Whether some server can have given out `id`, and its client has not deleted it here.
    fn can_resume(&self, id: &str) -> bool {
        uuid::Uuid::try_parse(id).is_ok() && !self.deleted.lock().iter().any(|it| it == id)
    }
}

#[async_trait::async_trait]
impl SessionStore for Sessions {
    async fn load(&self, id: &str) -> Result<Option<SessionState>, SessionStoreError> {
        let mut handshake = InitializeRequestParams::default();
        handshake.protocol_version = ProtocolVersion::V_2025_11_25;
        Ok(self.can_resume(id).then(|| SessionState::new(handshake)))
    }

    async fn store(&self, _: &str, _: &SessionState) -> Result<(), SessionStoreError> {
        Ok(())
    }

    async fn delete(&self, id: &str) -> Result<(), SessionStoreError> {
        self.activity.lock().remove(id);
        let mut deleted = self.deleted.lock();
        deleted.push_front(id.into());
        deleted.truncate(MAX_DELETED);
        Ok(())
    }
}

//! The methods that are served. Each handler only translates between messages and the model.

mod control;
mod router;

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use tonic::Status;

use crate::grpc::Method;

/// The longest that a call is held, whatever it asks for.
const MAX_HOLD: Duration = Duration::from_secs(3600);

type Reply<T> = Result<T, Status>;

static METHODS: LazyLock<BTreeMap<&str, Method>> = LazyLock::new(|| {
    control::methods()
        .into_iter()
        .chain(router::methods())
        .map(|method| (method.name, method))
        .collect()
});

pub(crate) fn find(name: &str) -> Option<&'static Method> {
    METHODS.get(name)
}

pub(crate) fn names() -> Vec<&'static str> {
    METHODS.keys().copied().collect()
}

/// Holds a call for up to `secs` of real time, since that is the time its client keeps.
async fn hold<T>(secs: f32, work: impl Future<Output = T>) -> Option<T> {
    match hold_time(secs) {
        Duration::ZERO => futures_util::FutureExt::now_or_never(tokio::task::unconstrained(work)),
        limit => tokio::time::timeout(limit, work).await.ok(),
    }
}

fn hold_time(secs: f32) -> Duration {
    Duration::try_from_secs_f32(secs.clamp(0.0, MAX_HOLD.as_secs_f32())).unwrap_or_default()
}

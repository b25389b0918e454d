//! Ids in Modal's shapes. Clients choose a backend by the shape alone.
//!
//! Each backend's methods know only its own sandboxes (SDK).

const CROCKFORD: &[u8] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
const V1_LENGTH: usize = 22;

/// The two implementations of sandboxes that Modal serves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Backend {
    V1,
    V2,
}

/// A new id: `prefix`, a dash and 22 letters or digits.
pub(crate) fn new(prefix: &str) -> String {
    let tail: String = std::iter::repeat_with(fastrand::alphanumeric).take(V1_LENGTH).collect();
    format!("{prefix}-{tail}")
}

/// A value that cannot be guessed.
pub(crate) fn secret() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

pub(crate) fn sandbox(backend: Backend) -> String {
    match backend {
        Backend::V1 => new("sb"),
        Backend::V2 => format!("sb-01{}", crockford(24)),
    }
}

/// A new id for a task. Only a V2 task's ends in `V`.
pub(crate) fn task(backend: Backend) -> String {
    format!("ta-01{}{}", crockford(23), if backend == Backend::V2 { 'V' } else { 'A' })
}

pub(crate) fn is_app(name: &str) -> bool {
    name.strip_prefix("ap-").is_some_and(|tail| {
        tail.len() == V1_LENGTH && tail.bytes().all(|byte| byte.is_ascii_alphanumeric())
    })
}

fn crockford(length: usize) -> String {
    (0..length).filter_map(|_| fastrand::choice(CROCKFORD)).map(|&byte| char::from(byte)).collect()
}

//! Ways into a task's network from outside it.

mod connect_token;
mod tunnel;

pub(crate) use connect_token::open_gate;
pub(crate) use tunnel::open_tunnel;

/// Tunnels listen on the loopback, so that is where all their traffic comes from.
const SOURCE_IP: &str = "127.0.0.1";

//! Ways into a task's network from outside it.

mod connect_token;
mod tunnel;

pub(crate) use connect_token::open_gate;
pub(crate) use tunnel::open_tunnel;

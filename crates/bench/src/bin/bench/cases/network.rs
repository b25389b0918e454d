//! A download into a sandbox, through its own network.

use std::{
    io::Write,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    thread,
};

use anyhow::{Context, Result, ensure};
use bench::{
    sample::{Metric::WallMs, Side},
    target::Target::AtMost,
};
use nix::ifaddrs::getifaddrs;

use super::{Case, LARGE, MIB, shell};
use crate::{
    harness::{Harness, program, run},
    server::Server,
};

const LEAST_MIB_PER_S: f64 = 200.0;

pub const CASES: &[Case] = &[Case {
    name: "fake/download",
    title: "Download 256 MiB into a real sandbox",
    targets: &[AtMost(WallMs, (LARGE / MIB) as f64 / LEAST_MIB_PER_S * 1000.0)],
    run: download,
}];

fn download(harness: &Harness) -> Result<Vec<Side>> {
    let server = Server::start(harness)?;
    let sandbox = harness.block_on(async { Ok(server.runtime()?.launch().await?) })?;
    let proxy = harness.block_on(shell(&sandbox, "printf %s \"$http_proxy\""))?;
    ensure!(proxy.is_empty(), "this case needs a user who can open /dev/net/tun");
    // A loopback address would not pass through the sandbox's device.
    let (outside, loopback) = (serve(own_address()?)?, serve(Ipv4Addr::LOCALHOST)?);
    let script = |from: SocketAddr| {
        let source = format!("/dev/tcp/{}/{}", from.ip(), from.port());
        format!("LC_ALL=C dd bs=1M of=/dev/null < {source} 2>&1 | grep -q \"^{LARGE} bytes\"")
    };
    harness.in_turns(&["fake", "loopback"], |&side| match side {
        "fake" => harness.timed(async {
            shell(&sandbox, &format!("bash -c '{}'", script(outside))).await.map(drop)
        }),
        _ => Ok(run(program("bash").args(["-c", &script(loopback)]))?.0),
    })
}

fn own_address() -> Result<Ipv4Addr> {
    let mut addresses = getifaddrs()?.filter_map(|it| Some(it.address?.as_sockaddr_in()?.ip()));
    addresses
        .find(|address| !address.is_loopback() && !address.is_link_local())
        .context("this case needs an IPv4 address besides the loopback's")
}

/// Sends zeros to each client, until the program ends.
fn serve(address: Ipv4Addr) -> Result<SocketAddr> {
    let listener = TcpListener::bind((address, 0))?;
    let (address, zeros) = (listener.local_addr()?, vec![0; MIB]);
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            // A client that gets less fails by itself.
            let _ = (0..LARGE / MIB).try_for_each(|_| client.write_all(&zeros));
        }
    });
    Ok(address)
}

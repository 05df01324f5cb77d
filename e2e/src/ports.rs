//! Ports for test servers.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Context, Result};

/// Below the range that the kernel gives to outgoing connections, one of which could otherwise take
/// the port of a server that a test has stopped and means to start again.
pub fn free_port(host: Ipv4Addr) -> Result<u16> {
    let mut ports = std::iter::repeat_with(|| rand::random_range(11_000..30_000)).take(100);
    ports.find(|port| TcpListener::bind((host, *port)).is_ok()).context("no port is free")
}

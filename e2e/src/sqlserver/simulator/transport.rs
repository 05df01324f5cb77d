//! Packets, and the two ways in which TLS begins.

use std::{
    io::{self, BufReader, Read, Write},
    net::TcpStream,
    sync::Arc,
};

use anyhow::{Result, ensure};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

pub const PRELOGIN: u8 = 0x12;
pub const REPLY: u8 = 4;
const HEADER_BYTES: usize = 8;

pub trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub struct Transport {
    stream: BufReader<Box<dyn Stream>>,
    pub packet_bytes: usize,
}

impl Transport {
    pub fn new(stream: impl Stream + 'static) -> Self {
        Self { stream: BufReader::new(Box::new(stream)), packet_bytes: 4096 }
    }

    /// A whole message and its type.
    pub fn receive(&mut self) -> io::Result<(u8, Vec<u8>)> {
        let (mut header, mut message) = ([0; HEADER_BYTES], Vec::new());
        while header[1] & 1 == 0 {
            self.stream.read_exact(&mut header)?;
            let (start, length) = (message.len(), usize::from(u16::from_be_bytes([header[2], header[3]])));
            message.resize(start + length.saturating_sub(HEADER_BYTES), 0);
            self.stream.read_exact(&mut message[start..])?;
        }
        Ok((header[0], message))
    }

    pub fn send(&mut self, kind: u8, message: &[u8]) -> io::Result<()> {
        let (mut chunks, mut out) = (message.chunks(self.packet_bytes - HEADER_BYTES).peekable(), Vec::new());
        while let Some(chunk) = chunks.next() {
            let ([high, low], is_last) =
                (((chunk.len() + HEADER_BYTES) as u16).to_be_bytes(), chunks.peek().is_none());
            out.extend_from_slice(&[kind, is_last.into(), high, low, 0, 0, 1, 0]);
            out.extend_from_slice(chunk);
            if is_last || out.len() > 1 << 18 {
                self.stream.get_mut().write_all(&out)?;
                out.clear();
            }
        }
        self.stream.get_mut().flush()
    }

    /// TDS 7: the handshake travels in PRELOGIN packets, and all after it is bare TLS.
    pub fn secure(mut self, config: Arc<ServerConfig>, socket: TcpStream) -> Result<Self> {
        let mut tls = ServerConnection::new(config)?;
        while tls.is_handshaking() {
            let (kind, flight) = self.receive()?;
            ensure!(kind == PRELOGIN, "the client does not start TLS");
            let (mut flight, mut answer) = (&flight[..], Vec::new());
            while !flight.is_empty() {
                tls.read_tls(&mut flight)?;
                tls.process_new_packets()?;
            }
            while tls.wants_write() {
                tls.write_tls(&mut answer)?;
            }
            self.send(PRELOGIN, &answer)?;
        }
        Ok(Self::new(StreamOwned::new(tls, socket)))
    }
}

//! Packets in OpenCSD's words.

use std::ops::ControlFlow;

use capture::Protocol;
use memchr::memmem;

use super::SYNC_END;
use super::tree::{self, Client, Depth, Packet, Unsupported};
use crate::listing::Lister;

/// Lists the packets of ETMv3 or PTM, or the packets and elements of STM or ITM.
pub(crate) fn list(protocol: &Protocol, bytes: &[u8], lister: &mut Lister) -> ControlFlow<()> {
    let depth = match protocol {
        Protocol::Stm { .. } | Protocol::Itm { .. } => Depth::Both,
        _ => Depth::Packets,
    };
    // An ITM is often set up to send no sync packet, which OpenCSD would wait for in vain.
    let is_unsynced = matches!(protocol, Protocol::Itm { .. }) && memmem::find(bytes, SYNC_END).is_none();
    let primed = is_unsynced.then(|| [SYNC_END, bytes].concat());
    if is_unsynced {
        lister.add(0, &[], &"No sync packet: the first byte is taken to start a packet")?;
    }
    let mut printer =
        Printer { protocol, lister, added: usize::from(is_unsynced) * SYNC_END.len(), is_done: false };
    match tree::run(primed.as_deref().unwrap_or(bytes), depth, &mut printer) {
        Err(Unsupported) => lister.skip(0, bytes, "from a unit whose registers OpenCSD refuses"),
        Ok(()) if printer.is_done => ControlFlow::Break(()),
        Ok(()) => ControlFlow::Continue(()),
    }
}

struct Printer<'a, 'b> {
    protocol: &'a Protocol,
    lister: &'a mut Lister<'b>,
    /// How many bytes were put in front of the trace.
    added: usize,
    is_done: bool,
}

impl Printer<'_, '_> {
    fn add(&mut self, offset: u32, bytes: &[u8], text: &str) {
        if let Some(at) = (offset as usize).checked_sub(self.added) {
            self.is_done = self.is_done || self.lister.add(at, bytes, &text).is_break();
        }
    }
}

impl Client for Printer<'_, '_> {
    fn protocol(&self) -> &Protocol {
        self.protocol
    }

    fn packet(&mut self, offset: u32, packet: Packet) {
        self.add(offset, packet.bytes, &packet.text());
    }

    fn describe(&mut self, offset: u32, text: &dyn Fn() -> String) {
        self.add(offset, &[], &text());
    }

    fn is_done(&self) -> bool {
        self.is_done
    }
}

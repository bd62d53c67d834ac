//! A thread that encodes and writes, so that the pass which follows the stacks need not.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use anyhow::Result;

/// How many batches may wait, which keeps memory flat when the disk is the slower side.
const QUEUE: usize = 8;

pub struct Worker<B> {
    batches: Option<SyncSender<B>>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl<B: Send + 'static> Worker<B> {
    /// Starts `work`, which takes batches until there are no more, or fails.
    pub fn spawn(work: impl FnOnce(Receiver<B>) -> Result<()> + Send + 'static) -> Self {
        let (sender, receiver) = sync_channel(QUEUE);
        Self { batches: Some(sender), thread: Some(std::thread::spawn(move || work(receiver))) }
    }

    /// Hands over a batch. If the work has failed, [`check`](Self::check) tells.
    pub fn send(&mut self, batch: B) {
        self.batches.take_if(|batches| batches.send(batch).is_err());
    }

    /// Fails if the work has.
    pub fn check(&mut self) -> Result<()> {
        if self.batches.is_none() { self.finish() } else { Ok(()) }
    }

    /// Waits for the work to end.
    pub fn finish(&mut self) -> Result<()> {
        self.batches = None;
        let join =
            |thread: JoinHandle<_>| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        self.thread.take().map_or(Ok(()), join)
    }
}

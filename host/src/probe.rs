//! Asking what a message is: probes, and receives that need no buffer.

use std::sync::Arc;
use std::time::Duration;

use oxccl_cpu::{Engine, MessageQuery};
use oxccl_plan::BorrowedCall;

use crate::borrow::empty_receive;
use crate::owned::{Hooks, Owned};
use crate::{Communicator, MessageInfo, OwnedQueue, OwnedRequest, Result};

impl Communicator {
    /// Waits for a message from `peer` with `tag`, and says what it is. `None` stands for any peer,
    /// or any tag. The message stays for a receive that names its source and tag.
    ///
    /// ```
    /// let mut ranks = oxccl::Communicator::local(2)?;
    /// ranks[0].send(&[1.5f32, 2.5], 1, 7)?;
    ///
    /// let message = ranks[1].probe(None, None)?;
    /// let mut values = vec![0f32; message.count];
    /// ranks[1].receive(&mut values, message.source, message.tag)?;
    /// assert_eq!(values, [1.5, 2.5]);
    /// # Ok::<(), oxccl::Error>(())
    /// ```
    pub fn probe(&mut self, peer: Option<usize>, tag: Option<u32>) -> Result<MessageInfo> {
        Ok(self.probe_by(Engine::run_query, peer, tag)?.expect("a probe that ends has an answer"))
    }

    /// As [`probe`](Self::probe), but gives `None` if no such message has come. It fails if a rank
    /// has failed or the sender has died, but not if the sender has left.
    pub fn try_probe(
        &mut self,
        peer: Option<usize>,
        tag: Option<u32>,
    ) -> Result<Option<MessageInfo>> {
        self.probe_by(Engine::try_probe, peer, tag)
    }

    fn probe_by(
        &mut self,
        run: impl FnOnce(&mut Engine, &BorrowedCall<'_>, &MessageQuery) -> Result<()>,
        peer: Option<usize>,
        tag: Option<u32>,
    ) -> Result<Option<MessageInfo>> {
        let receive = empty_receive(&self.validator, &self.identity, peer)?;
        let probe = MessageQuery::probe(tag);
        let outcome = self.engine.get().and_then(|engine| run(engine, &receive, &probe));
        outcome.map_err(|error| self.identity.failed(&error))?;
        Ok(probe.take_answer().map(|(message, _)| message))
    }
}

impl OwnedQueue {
    /// Makes `query` of the messages from `peer`, or from any rank, and works on it until it has
    /// ended or `patience` has run out. It keeps its order with receives, and can be cancelled.
    pub fn query(
        &self,
        query: &MessageQuery,
        peer: Option<usize>,
        patience: Duration,
    ) -> Result<OwnedRequest<()>> {
        let receive = empty_receive(&self.validator, &self.identity, peer)?;
        let owned = Owned::new((), Hooks::NONE);
        let ticket = self.requests.submit_query(&receive, query, Arc::clone(&owned) as _, patience);
        self.request(owned, ticket)
    }

    /// As [`Communicator::try_probe`].
    pub fn try_probe(&self, peer: Option<usize>, tag: Option<u32>) -> Result<Option<MessageInfo>> {
        let receive = empty_receive(&self.validator, &self.identity, peer)?;
        let probe = MessageQuery::probe(tag);
        let outcome = self.requests.with_engine(|engine| engine.try_probe(&receive, &probe));
        outcome.flatten().map_err(|error| self.identity.failed(&error))?;
        Ok(probe.take_answer().map(|(message, _)| message))
    }
}

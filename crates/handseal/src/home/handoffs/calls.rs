//! Handoffs that are calls of a tool.

use handseal_handoff::{Opening, Payload, Reply, Status, ToolName};
use handseal_ledger::FollowUp;

use super::{Reference, Result, Work};
use crate::Agent;

impl Agent {
    /// Takes on a call of `tool`, with its arguments as they were received. Nothing else takes on a
    /// request that [names a tool](Opening::tool). A second attempt fails as `replay`, so that a
    /// tool runs once for each request.
    pub fn ack_call<'a>(
        &self,
        handoff: impl Into<Reference<'a>>,
        tool: &ToolName,
        arguments: impl Into<Payload>,
    ) -> Result<Work> {
        let reply = Reply::AckCall(tool.clone(), arguments.into());
        let ack = self.reply(&self.handoff_id(handoff)?, reply)?;
        Ok(Work { agent: self.clone(), ack })
    }

    /// The request and `worker`'s ack, in one commit if both keys are in this process. Both agents
    /// are of one home. A request that cannot be taken on is cancelled.
    #[doc(hidden)]
    pub fn request_and_ack(&self, opening: &Opening, worker: &Agent) -> Result<Work> {
        let reply = match opening.tool.clone() {
            Some(tool) => Reply::AckCall(tool, opening.task),
            None => Reply::Ack(opening.task),
        };
        let (request, ack) = match (self.key(), worker.key()) {
            (Ok(key), Ok(workers)) if self.shares_log(worker) => {
                let then = FollowUp { author: worker.id(), key: &*workers, reply: &reply };
                self.steps().request_then(self.id(), &*key, opening, Some(&then))?
            }
            _ => (self.request_with(opening)?, None),
        };
        let ack = ack.map_or_else(|| worker.reply(request.id(), reply), Ok);
        if ack.is_err() {
            // The ack's error says more than this one could.
            let _ = self.cancel(request.id(), Some("it could not be taken on"));
        }
        Ok(Work { agent: worker.clone(), ack: ack? })
    }

    /// Whether both write to the home's own log.
    fn shares_log(&self, other: &Self) -> bool {
        self.gateway.is_none() && other.gateway.is_none()
    }
}

impl Work {
    /// The result and `requester`'s accept, likewise.
    #[doc(hidden)]
    pub fn result_and_accept(
        &self,
        output: Payload,
        status: Status,
        requester: &Agent,
    ) -> Result<()> {
        let (worker, id) = (&self.agent, self.ack.id());
        let (result, reply) = (Reply::Result(output, status), Reply::Accept(output));
        let accept = match (worker.key(), requester.key()) {
            (Ok(key), Ok(requesters)) if worker.shares_log(requester) => {
                let then = FollowUp { author: requester.id(), key: &*requesters, reply: &reply };
                worker.steps().reply_then(worker.id(), &*key, id, result, Some(&then))?.1
            }
            _ => worker.reply(id, result).map(|_| None)?,
        };
        accept.map_or_else(|| requester.reply(id, reply), Ok).map(drop)
    }
}
